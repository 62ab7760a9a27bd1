"""Asks for a summary in a way that the cache serves and the user does not see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain.agents.structured_output import OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.exceptions import ContextOverflowError, ModelError
from langchain_core.messages import LC_ID_PREFIX, AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from ..._config.call_config import CallConfig
from ..._flow.steps import Flow
from ..._request.fingerprint import read_fingerprint
from ..._request.tools import normalize_tools
from ..._structured.target import Target
from ..._wire.json import Json
from .._base import Send, config_of, first_choice

INSTRUCTIONS = (
    "The conversation so far is about to be replaced by a summary. Write that summary now, for "
    "yourself, so that you can go on with nothing else. Include what the user has asked for and "
    "ruled out, what has been done and found, the decisions and their reasons, exact names, paths "
    "and figures, what failed, and what is left to do. Carry over what still matters of any "
    "earlier summary. Reply with the summary alone, and call no tool."
)

_MARK = "deepseek_summary_request"  # on the instruction; holds the names of the answer tools
_ENDED = (None, "end_turn", "stop", "STOP")


class SummaryError(Exception):
    """There is no summary that can be used. The message completes "The summary ..."."""


def request_summary(request: ModelRequest[Any], send: Send, instructions: str) -> Flow[str]:
    """Send the request with the instructions appended, and return the reply's text."""
    try:
        with _unstreamed():
            response = yield from send(_asking(request, instructions))
    except ContextOverflowError:
        raise
    except ModelError as error:
        raise SummaryError(f"failed with {type(error).__name__}") from error
    return _usable_text(response.result)


def is_summary_request(messages: Sequence[BaseMessage]) -> bool:
    return any(_MARK in message.additional_kwargs for message in messages)


def answer_tools(request: ModelRequest[Any]) -> list[Json]:
    """Return the tools that the agent's or the model's `response_format` adds after the others."""
    strategy: Any = request.response_format
    if strategy is None:
        config = _config(request, tool_choice=request.tool_choice)
        own = config and config.response_format
        return normalize_tools([Target(own).tool]) if own else []
    if isinstance(strategy, ProviderStrategy):
        return normalize_tools([Target(strategy.to_model_kwargs()["response_format"]).tool])
    if not isinstance(strategy, ToolStrategy):
        strategy = ToolStrategy(getattr(strategy, "schema", strategy))
    return normalize_tools(
        OutputToolBinding.from_schema_spec(spec).tool for spec in strategy.schema_specs
    )


def answer_tool_names(request: ModelRequest[Any]) -> set[str]:
    """Name them, also in a summary request, which has them among its own tools."""
    marks = (message.additional_kwargs.get(_MARK, ()) for message in request.messages)
    return {tool["name"] for tool in answer_tools(request)}.union(*marks)


def _asking(request: ModelRequest[Any], instructions: str) -> ModelRequest[Any]:
    """Keep all that shapes the start of the prompt, but do not force a call."""
    answers = answer_tools(request)
    mark = {_MARK: [tool["name"] for tool in answers]}
    config = _config(request)
    free = "auto" if config else None  # any choice turns off the constructor's JSON mode
    return request.override(
        messages=[*request.messages, HumanMessage(instructions, additional_kwargs=mark)],
        tools=[*request.tools, *answers],
        tool_choice="none" if request.tool_choice == "none" else free,
        response_format=None,
        model_settings=_settings(request, config) if config else request.model_settings,
    )


def _config(request: ModelRequest[Any], **arguments: Any) -> CallConfig | None:
    return config_of(first_choice(request.model), arguments | request.model_settings)


def _settings(request: ModelRequest[Any], config: CallConfig) -> Json:
    """Lift the settings that are meant for answers, and would cut a summary or make it JSON."""
    settings = request.model_settings | {"stream": False}
    if config.settings.stop:
        settings.pop("stop_sequences", None)
        settings["stop"] = []
    if "response_format" in config.arguments.values:
        settings["response_format"] = None
    replies = (read_fingerprint(each.response_metadata) for each in reversed(request.messages))
    last = next(filter(None, replies), None)
    # A forced call turns thinking off, and with it on the prompt would start differently.
    was_forced = last and not last["thinking"] and config.thinking
    return settings | ({"thinking": False} if was_forced else {})


@contextmanager
def _unstreamed() -> Iterator[None]:
    """Tag the calls made inside, whichever model later middleware gives them to."""
    own = var_child_runnable_config.get()
    token = var_child_runnable_config.set(
        merge_configs(own, {"tags": [TAG_NOSTREAM], "metadata": {"lc_source": "summarization"}})
    )
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _usable_text(result: Sequence[BaseMessage]) -> str:
    reply = result[0] if result else None
    if not (isinstance(reply, AIMessage) and _is_from_a_model(reply)):
        raise SummaryError("did not come from the model")
    if reply.tool_calls or reply.invalid_tool_calls:
        raise SummaryError("was a tool call")
    metadata = reply.response_metadata
    if (reason := metadata.get("stop_reason") or metadata.get("finish_reason")) not in _ENDED:
        raise SummaryError("was refused" if reason == "refusal" else f"was cut by {reason}")
    if not reply.text.strip():
        raise SummaryError("was empty")
    return reply.text.strip()


def _is_from_a_model(reply: AIMessage) -> bool:
    """Retry middleware that gives up writes a message of its own."""
    return bool(reply.response_metadata) or str(reply.id).startswith(LC_ID_PREFIX)
