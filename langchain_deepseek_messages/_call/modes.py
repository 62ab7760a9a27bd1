"""The two ways in which tools travel: as the API's own blocks, or as text in the prompt."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._config.call_config import CallConfig
from .._request.body import native_input
from .._response.reply import ModelReply
from .._wire.json import Json
from ..promptcompat._prompt_mode import PromptReply, prompt_input


class ToolMode(NamedTuple):
    model_input: Callable[..., Json]
    """Returns the fields that the model reads, from a conversation, a choice and `thinking`."""
    reply_class: type[ModelReply]
    is_native: bool
    """Whether the service knows of the tools, and so can force a call. A prompt can only ask."""


def tool_mode(config: CallConfig) -> ToolMode:
    if config.settings.tool_mode == "prompt":
        return ToolMode(prompt_input, PromptReply, is_native=False)
    return ToolMode(partial(native_input, config=config), ModelReply, is_native=True)
