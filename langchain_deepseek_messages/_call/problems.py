"""Finds what makes a reply unusable, and words it for the model."""

from dataclasses import dataclass, field
from functools import partial

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from .._flow.steps import Flow, Invoke
from .._request.schemas.references import follow_pointer
from .._request.schemas.validation import validate_arguments
from .._request.tools import missing_file_arguments
from .._response.message import CallResult
from .._response.parts import Fault, Rejection, ToolCallPart
from .._response.reply import ModelReply
from .._structured.answer_check import AnswerCheck, Invalid
from .._structured.near_misses import stray_key
from .._wire.json import Json
from .answers import read_text_as_answer

_UNREADABLE = (Fault.MALFORMED, Fault.NAMELESS)
_UNFITTING = (Fault.STRAY, Fault.INCOMPLETE, Fault.INVALID)
_MAX_QUOTED_CHARACTERS = 2000
_TOO_LONG = (
    "Your reply reached its limit of tokens inside this call, so the call was cut off and did not "
    "run. Make it again, shorter: think less, use fewer words, and drop nothing that was asked for."
)
_NO_ANSWER = "Your reply had no answer and no tool call outside your thinking. Give it now."
_MARKUP = "You wrote a tool call as text, so nothing was run. {}"
_NO_CALL = "You stopped to call a tool, but made no call. {}"
_ACCEPTED = "This call is accepted, and will run. Do not repeat it."


@dataclass(frozen=True)
class ReplyProblem:
    name: str
    """What went wrong, for the log. It quotes nothing from the reply."""
    calls: dict[ToolCallPart, str] = field(default_factory=dict)
    """The calls to make again, each with the reason."""
    instruction: str = ""

    def feedback(self, reply: ModelReply, model: str) -> list[BaseMessage]:
        """Return the reply, and the messages that say what is wrong with it."""
        said = CallResult(model, as_blocks=True)
        said.replies.append(reply)
        results = [
            ToolMessage(self.calls[call], tool_call_id=call.id, status="error")
            if call in self.calls
            else ToolMessage(call.error or _ACCEPTED, tool_call_id=call.id)
            for call in reply.calls
        ]
        # The mark keeps it from being taken for the user's newest message.
        told = HumanMessage(
            self.instruction, additional_kwargs={"lc_source": "deepseek_correction"}
        )
        return [said.to_message(), *results, *([told] if self.instruction else [])]


def find_fault(
    tools: list[Json], check: AnswerCheck | None, name: str, arguments: Json, *, strict: bool
) -> Rejection | None:
    """Return why a tool must not run with these arguments. An answer is checked elsewhere."""
    if check and name == check.target.name:
        return None
    tool = _tool_named(tools, name)
    if "input_schema" not in tool:
        return None
    if stray_key(arguments, tool["input_schema"], name):
        return Rejection(Fault.STRAY)
    if missing := missing_file_arguments(arguments, tool["input_schema"]):
        return Rejection(Fault.INCOMPLETE, ", ".join(missing))
    if strict or "strict" in tool:
        try:
            validate_arguments(arguments, tool)
        except ValueError as problems:
            return Rejection(Fault.INVALID, str(problems))
    return None


def needs_arguments(tools: list[Json], name: str) -> bool:
    schema = _tool_named(tools, name).get("input_schema", {})
    return _refuses_empty(schema, schema)


def _refuses_empty(schema: object, root: Json, depth: int = 5) -> bool:
    if not (isinstance(schema, dict) and depth):
        return False
    refuses = partial(_refuses_empty, root=root, depth=depth - 1)
    musts = [*schema.get("allOf", ()), follow_pointer(root, schema.get("$ref"))]
    choices = [schema[keyword] for keyword in ("anyOf", "oneOf") if schema.get(keyword)]
    return (
        bool(schema.get("required") or schema.get("minProperties"))
        or any(map(refuses, musts))
        or any(all(map(refuses, options)) for options in choices)
    )


def _tool_named(tools: list[Json], name: str) -> Json:
    return next((tool for tool in tools if tool["name"] == name), {})


def miswritten_calls(reply: ModelReply) -> dict[ToolCallPart, str]:
    return {
        call: f"{call.error} You wrote: {call.text[:_MAX_QUOTED_CHARACTERS]}\n"
        "Make the call again, with the tool's own parameters as its arguments."
        for call in reply.calls
        if call.fault in (*_UNREADABLE, *_UNFITTING)
    }


def find_problem(reply: ModelReply, check: AnswerCheck | None) -> Flow[ReplyProblem | None]:
    """Return what makes a reply unusable, once an answer that it gave as text has been read."""
    if not reply.has_ended_turn:
        return _cut_call(reply)
    if check:
        read_text_as_answer(reply, check)
    valid = [call for call in reply.calls if call.fault is None]
    answers = [call for call in valid if check and call.name == check.target.name]
    if check and answers:
        return (yield from _judge_answers(answers, check))
    miswritten = miswritten_calls(reply)
    if any(call.fault in _UNFITTING for call in miswritten):
        return ReplyProblem("arguments that do not fit the tool", miswritten)
    if miswritten and not valid:  # with a call that runs, the agent goes on and reports the others
        return ReplyProblem("malformed arguments", miswritten)
    remedy = "Make it again as a real tool call." if reply.tool_names else "Answer without tools."
    if reply.has_leaked_markup or reply.has_written_call:
        return ReplyProblem("call markup as text", instruction=_MARKUP.format(remedy))
    if reply.has_lost_its_call:
        return ReplyProblem("no call", instruction=_NO_CALL.format(remedy))
    return ReplyProblem("no answer", instruction=_NO_ANSWER) if reply.is_only_thinking else None


def _cut_call(reply: ModelReply) -> ReplyProblem | None:
    """Return the problem of a reply that `max_tokens` has left with no call that can run."""
    cut = {call: _TOO_LONG for call in reply.calls if call.fault is Fault.CUT}
    if reply.stop_reason != "max_tokens" or reply.has_valid_call or not cut:
        return None
    return ReplyProblem("a cut call", miswritten_calls(reply) | cut)


def _judge_answers(answers: list[ToolCallPart], check: AnswerCheck) -> Flow[ReplyProblem | None]:
    reasons = {}
    for call in answers:
        if check.target.is_slow(len(call.text)):
            verdict = yield from Invoke(check.judge, call.arguments)
        else:
            verdict = check.judge(call.arguments)
        if isinstance(verdict, Invalid):
            problem = str(verdict.cause)[:_MAX_QUOTED_CHARACTERS]
            reasons[call] = f"The answer is not valid: {problem}\nCall again with it corrected."
    return ReplyProblem("an invalid answer", reasons) if len(reasons) == len(answers) else None
