"""Ends a call that asks for a structured answer."""

from .._response.message import CallResult
from .._response.parts import Part, TextPart, ThinkingPart, ToolCallPart
from .._structured.answer_check import AnswerCheck
from .._support.warn import warn
from .._wire.json import encode
from ..errors import ReplyWarning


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
    calls = [call for reply in result.replies for call in reply.calls if call.error is None]
    return [call for call in calls if (call.name == check.target.name) == are_answers]
