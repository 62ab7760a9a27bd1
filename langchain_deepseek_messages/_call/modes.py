"""The two ways in which tools travel: as the API's own blocks, or as text in the prompt."""

from typing import Protocol

from .._config.call_config import CallConfig
from .._request.body import native_input
from .._request.history import Conversation
from .._request.tool_choice import ToolChoice
from .._response.reply import ModelReply
from .._wire.json import Json
from ..promptcompat._messages import PromptReply, prompt_input


class ToolMode(Protocol):
    is_native: bool
    """Whether the service knows of the tools, and so can force a call. A prompt can only ask."""
    reply_class: type[ModelReply]

    def model_input(
        self, conversation: Conversation, choice: ToolChoice, *, thinking: bool
    ) -> Json:
        """Return the fields of the request that the model reads."""
        ...


class NativeMode:
    is_native = True
    reply_class = ModelReply

    def __init__(self, config: CallConfig) -> None:
        self._config = config

    def model_input(
        self, conversation: Conversation, choice: ToolChoice, *, thinking: bool
    ) -> Json:
        return native_input(conversation, choice, self._config, thinking=thinking)


class PromptMode:
    is_native = False
    reply_class: type[ModelReply] = PromptReply

    def model_input(
        self, conversation: Conversation, choice: ToolChoice, *, thinking: bool
    ) -> Json:
        return prompt_input(conversation, choice, thinking=thinking)


def tool_mode(config: CallConfig) -> ToolMode:
    return PromptMode() if config.settings.tool_mode == "prompt" else NativeMode(config)
