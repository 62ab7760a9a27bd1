"""The request with which a call begins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._config.call_config import CallConfig
from .._request.history import Conversation
from .._request.tool_choice import ToolChoice, read_tool_choice
from .._request.tools import client_tool_names, is_server_tool, normalize_tools
from .._wire.json import Json
from ..errors import InvalidRequestError
from .request import Request

_FREE_CHOICES = (None, False, "auto")


def first_request(conversation: Conversation, choice: ToolChoice, config: CallConfig) -> Request:
    """Build the first request. If only one tool can be called, force it with thinking off."""
    thinking = config.thinking
    if _is_named_at_once(conversation.tools, choice, config):
        choice, thinking = replace(choice, mode="forced"), False
    dropped = 0 if config.settings.history_policy == "strict" else conversation.shed_turns
    return Request(conversation, choice, thinking, config.max_tokens, dropped)


def choice_with_answer(given: object, answer_tool: str) -> object:
    """Return the tool choice under `response_format`, where every reply must make a call."""
    if given == "none":
        return answer_tool
    return "any" if given in _FREE_CHOICES else given


def thinks_at_first(config: CallConfig) -> bool:
    """Return True if the first request will have thinking on. A trace needs this in advance."""
    given = config.tool_choice
    if not config.thinking or (given in _FREE_CHOICES and not config.response_format):
        return config.thinking
    if isinstance(config.tools, Iterator):  # reading it here would leave the call no tools
        return True
    try:
        tools = normalize_tools(config.tools)
        names = client_tool_names(tools)
        if config.response_format:  # one more tool, whose name makes no difference here
            names = (*names, "answer")
            given = choice_with_answer(given, "answer")
        return not _is_named_at_once(tools, read_tool_choice(given, names), config)
    except InvalidRequestError:
        return True  # the call will raise it, inside its trace


def _is_named_at_once(tools: Sequence[Json], choice: ToolChoice, config: CallConfig) -> bool:
    # Naming the only client tool would leave a server tool no turn in which to search.
    has_server_tools = any(map(is_server_tool, tools))
    has_one_tool = choice.mode == "forced" or (len(choice.allowed) == 1 and not has_server_tools)
    must_think = config.insists_on_thinking or (config.extended and config.thinking)
    return choice.must_call and has_one_tool and not must_think
