"""The middleware that stops an agent from repeating itself for ever."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware.types import ModelRequest, hook_config
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langgraph.runtime import Runtime

from .._flow.steps import Flow
from .._wire.blocks import text_block
from ..errors import InvalidRequestError
from ..history._rounds import kind_of
from ._base import ModelCallMiddleware, Response, Send

_DEFAULT_STOP_AFTER = 50
_LONGEST_CYCLE = 8  # in replies
_BLOCK_ID = re.compile(r"lc_[0-9a-f-]{36}")  # LangChain's, which is new in each block
_MIN_CALL_ID = 6  # characters; a shorter one may be in a result by chance
_QUOTED_CALL_ID = 32  # characters, to which deepagents shortens one
_NOTE = (
    "[You have now made the same tool calls {times} times, with the same results. If you are "
    "waiting for something to change, you may go on. If not, try another way, or tell the user "
    "what is in the way.]"
)
_STOPPED = (
    "The run was stopped, because the same tool calls ({tools}) gave the same results {times} "
    "times in a row. Send a message to go on."
)


@dataclass(frozen=True, order=True)
class _Action:
    tool: str
    arguments: str
    result: str


@dataclass(frozen=True)
class _Step:
    """What one reply did, whatever the order and ids of its calls. A user's step is empty."""

    actions: list[_Action]
    results: list[ToolMessage] = field(compare=False)


@dataclass(frozen=True)
class _Loop:
    last: BaseMessage  # the result that completed it
    times: int
    tools: list[str]


class LoopGuardMiddleware(ModelCallMiddleware):
    """Tells a model that it is repeating itself and, if that goes on for long, ends the run.

    A loop is the same calls with the same results, singly or as a cycle of up to eight replies.
    A new message from the user starts the count afresh.

    Args:
        repeats: After this many times the model is told. It may go on, for instance to poll a job.
        stop_after: After this many times the run ends, with a message that says why. The default
            is 50, or twice `repeats` if that is more.
    """

    def __init__(self, repeats: int = 3, stop_after: int | None = None) -> None:
        if type(repeats) is not int or repeats < 2:
            raise InvalidRequestError("repeats must be a whole number, 2 or more.")
        if stop_after is not None and (type(stop_after) is not int or stop_after < repeats):
            raise InvalidRequestError(
                f"stop_after must be a whole number, no less than repeats ({repeats})."
            )
        self._repeats = repeats
        self._stop_after = stop_after or max(_DEFAULT_STOP_AFTER, 2 * repeats)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        messages = state["messages"]
        last = next((each for each in reversed(messages) if kind_of(each) != "system"), None)
        if not isinstance(last, ToolMessage):
            return None
        for loop in _loops(messages, since=last):
            if loop.last is last and loop.times >= self._stop_after:
                return _stopping(loop, state)
        return None

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        first = next((each for each in request.messages if isinstance(each, ToolMessage)), None)
        # The notes follow from the thread alone, so later requests repeat them and the cache holds.
        notes = {
            loop.last.id: _NOTE.format(times=loop.times)
            for loop in (_loops(request.state["messages"], since=first) if first else ())
            if loop.last.id and loop.times >= self._repeats
        }
        messages = [_noted(m, notes[m.id]) if m.id in notes else m for m in request.messages]
        return (yield from send(request.override(messages=messages)))


def _stopping(loop: _Loop, state: Any) -> dict[str, Any]:
    why = _STOPPED.format(tools=", ".join(loop.tools), times=loop.times)
    stop = AIMessage(why, additional_kwargs={"stopped_by": "LoopGuardMiddleware"})
    # An earlier run's answer must not pass for this one's.
    cleared = {"structured_response": None} if "structured_response" in state else {}
    return {"messages": [stop], "jump_to": "end", **cleared}


def _loops(thread: Sequence[BaseMessage], since: ToolMessage) -> Iterator[_Loop]:
    """Yield a loop for each cycle that is repeated. The counts are right from this result on."""
    recent: deque[_Step] = deque(maxlen=_LONGEST_CYCLE)  # newest first
    streaks: list[int] = []  # for each length of cycle, the steps in a row that have repeated
    for step in _steps_that_count(thread, since):
        if not step.actions:
            recent.clear()
            continue
        streaks = [
            streak + 1 if step == earlier else 0
            for streak, earlier in zip([*streaks, 0], recent, strict=False)
        ]
        recent.appendleft(step)
        completed = [
            (streak // length + 1, length)
            for length, streak in enumerate(streaks, start=1)
            if streak and streak % length == 0
        ]
        if completed:
            times, length = max(completed)
            tools = {action.tool for each in list(recent)[:length] for action in each.actions}
            yield _Loop(step.results[-1], times, sorted(tools))


def _steps_that_count(thread: Sequence[BaseMessage], since: ToolMessage) -> Iterator[_Step]:
    """Read back to this result, and then only to a step that repeats none of those before it."""
    steps: list[_Step] = []
    has_reached_it = False
    for each in _steps_newest_first(thread):
        steps.append(each)
        if len(steps) > _LONGEST_CYCLE:
            step, *earlier = steps[-_LONGEST_CYCLE - 1 :]
            has_reached_it |= any(result.id == since.id for result in step.results)
            if has_reached_it and not (step.actions and step in earlier):
                break
    return reversed(steps)


def _steps_newest_first(thread: Sequence[BaseMessage]) -> Iterator[_Step]:
    results: list[ToolMessage] = []
    for message in reversed(thread):
        if isinstance(message, ToolMessage):
            results.insert(0, message)
        elif isinstance(message, AIMessage) and results:
            yield _Step(_actions(message, results), results)
            results = []
        elif kind_of(message) == "human":
            yield _Step([], results)
            results = []


def _actions(reply: AIMessage, results: list[ToolMessage]) -> list[_Action]:
    texts = {result.tool_call_id: _without_ids(result) for result in results}
    return sorted(
        _Action(
            call["name"],
            json.dumps(call["args"], sort_keys=True, default=str),
            texts.get(call["id"] or "", ""),
        )
        for call in reply.tool_calls
    )


def _without_ids(result: ToolMessage) -> str:
    """Remove the ids that make equal results differ, such as the call's id in a file name."""
    text = _BLOCK_ID.sub("", str(result.content))
    call_id = result.tool_call_id
    if len(call_id) >= _MIN_CALL_ID:
        for spelling in call_id, re.sub(r"[./]", "_", call_id), call_id[:_QUOTED_CALL_ID]:
            text = text.replace(spelling, "")
    return text


def _noted(result: AnyMessage, note: str) -> AnyMessage:
    content = result.content
    noted = f"{content}\n\n{note}" if isinstance(content, str) else [*content, text_block(note)]
    return result.model_copy(update={"content": noted})
