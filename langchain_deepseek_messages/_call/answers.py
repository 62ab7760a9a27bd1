"""Moves a structured answer between its two forms: a tool call, and JSON text."""

import uuid

from .._request.tools import wire_name
from .._response.message import CallResult
from .._response.parts import Part, TextPart, ThinkingPart, ToolCallPart
from .._response.reply import ModelReply
from .._structured.answer_check import AnswerCheck
from .._structured.near_misses import CALL_KEYS
from .._support.reporting import warn
from .._wire.json import Json, encode, wrapped_object
from ..errors import ReplyWarning


def read_text_as_answer(reply: ModelReply, check: AnswerCheck) -> None:
    """Give a reply that is only JSON text the answer's call, which is then judged as any other.

    Hosts that ignore a forced choice let the model answer in this way.
    """
    name = wire_name(check.target.name)
    if reply.calls or name not in reply.tool_names:
        return
    arguments = check.target.arguments_in(reply.text)
    if arguments and _is_written_call(arguments, reply):
        inner = [value for key, value in arguments.items() if (key, value) != ("name", name)]
        arguments = wrapped_object(inner[0]) if len(inner) == 1 else None  # or it is another tool's
    if arguments is None:
        return
    call = reply.open_call(f"call_{uuid.uuid4().hex[:24]}", name)
    call.arguments = arguments
    reply.append(call, encode(arguments).decode())
    reply.close(call)


def _is_written_call(value: Json, reply: ModelReply) -> bool:
    """Return True for `{"name": ..., "arguments": ...}`, whose name could pass for a field."""
    return str(value.get("name")) in reply.tool_names and not value.keys().isdisjoint(CALL_KEYS)


def check_answer(result: CallResult, check: AnswerCheck) -> None:
    """Raise for an invalid answer here, where no LLM cache has seen it yet."""
    answers = _valid_calls(result, check, are_answers=True)
    if answers:
        check.answer_in(result.to_message())
    if len(answers) > 1:
        warn(f"The reply has {len(answers)} answers. The first valid one is used.", ReplyWarning)


def write_answer_as_text(result: CallResult, check: AnswerCheck) -> None:
    """Turn the answer's call into JSON text, which is what `response_format` promises.

    Beside calls to real tools an answer is premature, and is left out.
    """
    last = result.replies[-1]
    answer: list[Part] = []
    if not _valid_calls(result, check, are_answers=False):
        check_answer(result, check)
        as_json = check.answer_in(result.to_message()).as_json
        answer, last.stop_reason = [TextPart(0, [encode(as_json).decode()])], "end_turn"
    for reply in result.replies:
        reply.parts = [part for part in reply.parts if _stays(part, check, has_answer=bool(answer))]
    last.parts += answer
    for index, part in enumerate(result.parts):
        part.index = index


def _stays(part: Part, check: AnswerCheck, *, has_answer: bool) -> bool:
    if isinstance(part, ToolCallPart):
        return not (has_answer or part.is_abandoned or part.name == check.target.name)
    return isinstance(part, ThinkingPart) or not (has_answer and isinstance(part, TextPart))


def _valid_calls(
    result: CallResult, check: AnswerCheck, *, are_answers: bool
) -> list[ToolCallPart]:
    calls = [call for reply in result.replies for call in reply.calls if call.fault is None]
    return [call for call in calls if (call.name == check.target.name) == are_answers]
