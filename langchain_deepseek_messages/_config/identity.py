"""How a model is described to others: in its profile, a trace, an LLM cache's key and a pickle."""

import hashlib
import inspect
import uuid
from contextlib import suppress
from typing import Any, cast

from langchain_core.language_models import ModelProfile
from pydantic import BaseModel, SecretStr

from .._wire.json import encode
from .arguments import CALL_OPTIONS, DerivedProfile
from .call_config import CallConfig
from .settings import EFFORT_LEVELS, SETTING_NAMES, Settings, names_with

_ANSWER_DEFAULTS = {
    name: Settings.model_fields[name].default
    for name in sorted(SETTING_NAMES - names_with("delivery", Settings))
}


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
        "attachment": model.images or documents,
        "temperature": True,
        "mid_conversation_system_messages": config.system_in_history,
        "mid_conversation_tools": config.tools_in_history,
    }
    if model.context_window:
        profile["max_input_tokens"] = model.context_window
    if model.max_output_tokens:
        profile["max_output_tokens"] = model.max_output_tokens
    if config.is_official and model.last_updated:  # another host has its own versions and cache
        profile["status"] = "active"
        profile["last_updated"] = model.last_updated.isoformat()
        profile["cache"] = {"implicit": True, "explicit": False}
    return cast(ModelProfile, DerivedProfile(profile))


def traced_settings(config: CallConfig, *, thinking: bool) -> dict[str, Any]:
    """Return the main settings as they are sent, with aliases and defaults resolved."""
    return {
        "model": config.model.name,
        "thinking": thinking,
        "reasoning_effort": config.effort if thinking else None,
        "max_tokens": config.max_tokens,
        "temperature": config.settings.temperature,
        "top_p": config.settings.top_p,
    }


def cache_key(config: CallConfig, output_version: str | None) -> str:
    """Return a hash of all that can change the answer, apart from the messages.

    Settings at their default are left out, so that a release which adds one keeps the keys.
    """
    values = vars(config.settings) | {"user_id": _current_user(config.settings.user_id)}
    changed = {
        name: values[name] for name, default in _ANSWER_DEFAULTS.items() if values[name] != default
    }
    options = {name: config.arguments.values.get(name) for name in sorted(CALL_OPTIONS)}
    call = [config.root, output_version, options, changed]
    return f"{config.model.name}:{hashlib.sha256(encode(call)).hexdigest()}"


def _current_user(user_id: object) -> object:
    """Ask a function who the user is. If it cannot say here, no other call may share the key."""
    if not callable(user_id):
        return user_id
    with suppress(Exception):  # the call will raise it
        user = user_id()
        if not inspect.iscoroutine(user):
            return user.get_secret_value() if isinstance(user, SecretStr) else user
        user.close()
    return uuid.uuid4().hex


def storable_state(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Leave out connections and all that is derived, so that no private class is named."""
    fields = _fields(state, model)
    if isinstance(fields["profile"], DerivedProfile):
        fields["profile"] = None
    private = {
        name: value
        for name, value in state["__pydantic_private__"].items()
        if name not in ("_configs", "_pool")
    }
    return {**state, "__dict__": fields, "__pydantic_private__": private}


def restored_state(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Fill in the connections, and the settings that were added after the pickle was made."""
    defaults = model.model_construct()
    fields = vars(defaults) | _fields(state, model)
    private = {**(defaults.__pydantic_private__ or {}), **state["__pydantic_private__"]}
    return {**state, "__dict__": fields, "__pydantic_private__": private}


def _fields(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    return {name: value for name, value in state["__dict__"].items() if name in model.model_fields}
