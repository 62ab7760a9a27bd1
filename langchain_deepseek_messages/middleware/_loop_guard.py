"""The middleware that stops an agent from repeating itself for ever."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ModelRequest, hook_config
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langgraph.runtime import Runtime

from .._flow.steps import Flow
from .._wire.blocks import text_block
from ..errors import InvalidRequestError
from ..history._rounds import Round, kind_of, said_by_user, split_rounds
from ._base import ModelCallMiddleware, Response, Send

_LONGEST_CYCLE = 8  # in replies
_BLOCK_ID = re.compile(r"lc_[0-9a-f-]{36}")  # LangChain's, which is new in each block
_MIN_CALL_ID = 6  # characters; a shorter one may be in a result by chance
_QUOTED_CALL_ID = 32  # characters, to which deepagents shortens one
_NOTE = (
    "[You have now made the same tool calls {times} times, with the same results. Do not repeat "
    "them: try another way, or tell the user what is in the way. If you go on, the run is ended.]"
)
_STOPPED = (
    "The run was stopped, because the same tool calls ({tools}) gave the same results {times} "
    "times in a row. If a tool was rightly polling, raise `repeats` in LoopGuardMiddleware."
)

_Step = list[tuple[str, str, Any]]  # each call's name and arguments, with its result


@dataclass(frozen=True)
class _Loop:
    last: BaseMessage  # the result that completed it
    times: int
    tools: list[str]


class LoopGuardMiddleware(ModelCallMiddleware):
    """Tells a model that it is repeating itself and, if it goes on, ends the run.

    A loop is the same calls with the same results, singly or as a cycle of up to eight replies.
    Polling whose result changes is not one. A new message from the user starts the count afresh.

    Args:
        repeats: After this many times the model is told. After twice as many the run ends, with
            a message that says why.
    """

    def __init__(self, repeats: int = 3) -> None:
        if type(repeats) is not int or repeats < 2:
            raise InvalidRequestError("repeats must be a whole number, 2 or more.")
        self._repeats = repeats

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        messages = state["messages"]
        last = next((each for each in reversed(messages) if kind_of(each) != "system"), None)
        loop = next(
            (each for each in _loops(messages, 2 * self._repeats) if each.last is last), None
        )
        if loop is None:
            return None
        why = _STOPPED.format(tools=", ".join(loop.tools), times=loop.times)
        stop = AIMessage(why, additional_kwargs={"stopped_by": "LoopGuardMiddleware"})
        # An earlier run's answer must not pass for this one's.
        cleared = {"structured_response": None} if "structured_response" in state else {}
        return {"messages": [stop], "jump_to": "end", **cleared}

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        # The notes follow from the thread alone, so later requests repeat them and the cache holds.
        loops = _loops(request.state["messages"], at_least=self._repeats)
        notes = {loop.last.id: _NOTE.format(times=loop.times) for loop in loops if loop.last.id}
        messages = [_noted(m, notes[m.id]) if m.id in notes else m for m in request.messages]
        return (yield from send(request.override(messages=messages)))


def _loops(messages: Sequence[BaseMessage], at_least: int) -> Iterator[_Loop]:
    """Yield a loop at each repetition, from repetition number `at_least` on."""
    recent: deque[_Step] = deque(maxlen=_LONGEST_CYCLE)  # newest first
    streaks: list[int] = []  # for each length of cycle, the steps in a row that have repeated
    for round in split_rounds(messages)[1]:
        step = _step(round)
        if not step:
            recent.clear()
            continue
        streaks = [
            streak + 1 if step == earlier else 0
            for streak, earlier in zip([*streaks, 0], recent, strict=False)
        ]
        recent.appendleft(step)
        for length, streak in enumerate(streaks, start=1):
            if streak % length == 0 and (times := streak // length + 1) >= at_least:
                tools = {name for each in list(recent)[:length] for name, _, _ in each}
                yield _Loop(_results(round)[-1], times, sorted(tools))
                break


def _step(round: Round) -> _Step:
    """Return what a round did, whatever the order and ids of its calls."""
    results = {result.tool_call_id: _without_ids(result) for result in _results(round)}
    if not results or said_by_user(round):
        return []
    step = [
        (
            call["name"],
            json.dumps(call["args"], sort_keys=True, default=str),
            results.get(call["id"]),
        )
        for message in round
        for call in getattr(message, "tool_calls", ())
    ]
    return sorted(step, key=lambda call: call[:2])


def _without_ids(result: ToolMessage) -> str:
    """Remove the ids that make equal results differ, such as the call's id in a file name."""
    text = _BLOCK_ID.sub("", str(result.content))
    call_id = result.tool_call_id
    if len(call_id) >= _MIN_CALL_ID:
        for spelling in call_id, re.sub(r"[./]", "_", call_id), call_id[:_QUOTED_CALL_ID]:
            text = text.replace(spelling, "")
    return text


def _results(round: Round) -> list[ToolMessage]:
    return [message for message in round if isinstance(message, ToolMessage)]


def _noted(result: AnyMessage, note: str) -> AnyMessage:
    content = result.content
    noted = f"{content}\n\n{note}" if isinstance(content, str) else [*content, text_block(note)]
    return result.model_copy(update={"content": noted})
