"""Asks the model for a summary, until it gets one that can be used.

The request is the thread's own with the instructions appended, so nearly all of it is a cache hit.
That leaves the tools in the prompt, and a model may answer with its task's next step. It is then
asked again, told what was wrong. The last attempt has no tools, although that misses the cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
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
from ..._response.inspection import MarkupFilter, ends_in_call
from ..._structured.target import Target
from ..._support.reporting import warn
from ..._wire.json import Json
from ...errors import EmptyResponseError, HistoryWarning
from ...history._compacted.view import SOURCE
from .._base import Send, config_of, first_choice

INSTRUCTIONS = (
    "The conversation so far is about to be replaced by a summary. Write that summary now, for "
    "yourself, so that you can go on with nothing else. First list each fact that the user has "
    "given or asked you to remember. Then say what they have asked for and ruled out, what has "
    "been done and found, the decisions and their reasons, what failed, and what is left to do. "
    "Keep exact names, paths and figures. Copy any open to-do list in full. Carry over what still "
    "matters of any earlier summary. Write in the language of the conversation. Reply with the "
    "summary alone, and call no tool."
)


class _Problem(Enum):
    """What asking again can solve: what was wrong with a reply, and what to do about it."""

    CALL = (
        "was a tool call",
        "Nothing was run. Do not go on with the task now, and reply in plain text.",
    )
    EMPTY = "was empty", "Write the summary as your answer, outside your thinking."
    SHORT = (
        "was only a sentence or two",
        "Do not go on with the task now. Whatever you leave out will be lost.",
    )
    CUT = "was cut off at max_tokens", "Write a shorter one."
    LONG = "was no shorter than what it would replace", "Write a much shorter one."

    def __init__(self, description: str, advice: str) -> None:
        self.description = description
        self.advice = advice


_ATTEMPTS = 3  # and one more, if the last is the first to be short
_SHORT_TOKENS = 60
_SHORT_SHARE = 0.05  # of what it replaces

_MARK = "deepseek_summary_request"  # on the instruction; holds the names of the answer tools
_ENDED = (None, "end_turn", "stop", "STOP")


class SummaryError(Exception):
    """There is no summary that can be used. The message completes "The summary ..."."""


@dataclass
class Summarizer:
    send: Send
    instructions: str
    count_tokens: Callable[[str], int]
    replies: list[BaseMessage] = field(default_factory=list)
    """Every reply that was paid for, usable or not."""

    def summarize(
        self, request: ModelRequest[Any], replaced_tokens: int, max_tokens: int
    ) -> Flow[str]:
        """Return a summary of the request's messages, or raise `SummaryError`."""
        instructions = self.instructions
        was_short = False
        for attempt in count(1):
            asking = _asking(request, instructions, max_tokens, with_tools=attempt < _ATTEMPTS)
            reply = yield from self._ask(asking)
            problem = _problem(reply, request) or self._size_problem(reply, replaced_tokens)
            if problem is None:
                break
            is_short = problem is _Problem.SHORT
            if is_short and was_short:
                warn(
                    f"The summary {problem.description} twice, and is used as it is.",
                    HistoryWarning,
                )
                break
            if attempt >= _ATTEMPTS and not is_short:
                raise SummaryError(problem.description)
            was_short |= is_short
            complaint = f"You were asked for a summary, but your reply {problem.description}."
            instructions = f"{complaint} {problem.advice}\n\n{self.instructions}"
        return reply.text.strip()

    def _ask(self, request: ModelRequest[Any]) -> Flow[AIMessage]:
        try:
            with _unstreamed():
                result = (yield from self.send(request)).result
        except ContextOverflowError:
            raise
        except EmptyResponseError as error:
            if not isinstance(error.raw_message, AIMessage):
                return AIMessage("")
            result = [error.raw_message]  # which was paid for, and says whether it was cut
        except ModelError as error:
            raise SummaryError(f"failed with {type(error).__name__}") from error
        reply = result[0] if result else None
        if not (isinstance(reply, AIMessage) and _is_from_a_model(reply)):
            raise SummaryError("did not come from the model")
        self.replies.append(reply)
        return reply

    def _size_problem(self, reply: AIMessage, replaced_tokens: int) -> _Problem | None:
        tokens = self.count_tokens(reply.text)
        if tokens >= replaced_tokens:
            return _Problem.LONG
        is_short = tokens < min(_SHORT_TOKENS, replaced_tokens * _SHORT_SHARE)
        return _Problem.SHORT if is_short else None


def _is_from_a_model(reply: AIMessage) -> bool:
    """Retry middleware that gives up writes a message of its own."""
    return bool(reply.response_metadata) or str(reply.id).startswith(LC_ID_PREFIX)


def _problem(reply: AIMessage, request: ModelRequest[Any]) -> _Problem | None:
    """Return what is wrong with a reply, or raise `SummaryError` if asking again would not help."""
    metadata = reply.response_metadata
    reason = metadata.get("stop_reason") or metadata.get("finish_reason")
    if reason == "refusal":
        raise SummaryError("was refused")
    if reason == "tool_use" or reply.tool_calls or reply.invalid_tool_calls:
        return _Problem.CALL
    if reason in ("max_tokens", "length"):
        return _Problem.CUT
    if reason not in _ENDED:
        raise SummaryError(f"was cut by {reason}")
    if _has_call_as_text(reply.text, [*request.tools, *answer_tools(request)]):
        return _Problem.CALL
    return None if reply.text.strip() else _Problem.EMPTY


def _has_call_as_text(text: str, tools: list[Any]) -> bool:
    markup = MarkupFilter()
    markup.feed(text, [])
    specs = (tool.get("function", tool) if isinstance(tool, dict) else vars(tool) for tool in tools)
    names = [spec.get("name") for spec in specs]
    return markup.has_found_markup or ends_in_call(text, names)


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


def _asking(
    request: ModelRequest[Any], instructions: str, max_tokens: int, *, with_tools: bool
) -> ModelRequest[Any]:
    """Keep all that shapes the start of the prompt, but do not force a call."""
    answers = answer_tools(request)
    mark = {_MARK: [tool["name"] for tool in answers]}
    config = _config(request)
    choice = request.tool_choice if request.tool_choice == "none" else None
    if config:
        choice = choice or ("auto" if with_tools else "none")
    return request.override(
        # With no `lc_source` this is the newest user message, so no older attachment can raise.
        messages=[*request.messages, HumanMessage(instructions, additional_kwargs=mark)],
        # Some hosts ignore the choice "none", so the agent's tools are taken away as well.
        tools=[*request.tools, *answers] if with_tools else [*answers],
        tool_choice=choice,
        response_format=None,
        model_settings=_settings(request, config, max_tokens),
    )


def _config(request: ModelRequest[Any], **arguments: Any) -> CallConfig | None:
    return config_of(first_choice(request.model), arguments | request.model_settings)


def _settings(request: ModelRequest[Any], config: CallConfig | None, max_tokens: int) -> Json:
    """Lift the settings that are meant for answers, and would cut a summary or make it JSON."""
    settings = dict(request.model_settings)
    own_limit = getattr(config.settings if config else request.model, "max_tokens", None)
    if own_limit and own_limit < max_tokens:
        settings.pop("max_completion_tokens", None)
        settings["max_tokens"] = max_tokens
    if config is None:
        return settings
    # The model's own correction would tell it to make a call that it wrote as text a real one.
    settings |= {"stream": False, "max_corrections": 0}
    if config.settings.stop:
        settings.pop("stop_sequences", None)
        settings["stop"] = []
    if config.response_format:
        settings["response_format"] = {"type": "text"}
    if not _was_thinking(request.messages, config):
        settings["thinking"] = False
    return settings


def _was_thinking(messages: Sequence[BaseMessage], config: CallConfig) -> bool:
    """Return the thread's mode, since in the other one the prompt would start differently.

    A forced call turns thinking off, and so does a small `max_tokens`, which a summary raises.
    """
    for message in reversed(messages):
        if fingerprint := read_fingerprint(message.response_metadata):
            return fingerprint["thinking"]
    return config.thinking


@contextmanager
def _unstreamed() -> Iterator[None]:
    """Tag the calls made inside, whichever model later middleware gives them to."""
    own = var_child_runnable_config.get()
    token = var_child_runnable_config.set(
        merge_configs(own, {"tags": [TAG_NOSTREAM], "metadata": dict(SOURCE)})
    )
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
