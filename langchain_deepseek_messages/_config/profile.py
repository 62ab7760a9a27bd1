"""The LangChain model profile that a model's settings lead to."""

from typing import cast

from langchain_core.language_models import ModelProfile

from .arguments import DerivedProfile
from .call_config import CallConfig
from .settings import EFFORT_LEVELS


def build_profile(config: CallConfig) -> ModelProfile:
    model = config.model
    documents = model.documents and config.settings.attachments.upload
    # Every modality is stated, because deepagents takes a missing one to be supported.
    profile: ModelProfile = {
        "name": model.name,
        "text_inputs": True,
        "image_inputs": model.images,
        "image_url_inputs": model.images,
        "image_tool_message": model.images,
        "pdf_inputs": documents,
        "pdf_tool_message": documents,
        "audio_inputs": False,
        "video_inputs": False,
        "text_outputs": True,
        "image_outputs": False,
        "audio_outputs": False,
        "video_outputs": False,
        "reasoning_output": True,
        "reasoning_effort_levels": list(EFFORT_LEVELS),
        "reasoning_effort_default": "high",
        "tool_calling": True,
        "tool_choice": True,
        "tool_call_streaming": True,
        "structured_output": False,  # True would make agents rely on a format that is ignored
        "temperature": True,
        "mid_conversation_system_messages": config.system_in_history,
        "mid_conversation_tools": config.tools_in_history,
    }
    if model.context_window:
        profile["max_input_tokens"] = model.context_window
    if model.max_output_tokens:
        profile["max_output_tokens"] = model.max_output_tokens
    return cast(ModelProfile, DerivedProfile(profile))
