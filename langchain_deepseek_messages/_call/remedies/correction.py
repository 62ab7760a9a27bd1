"""Sends an unusable reply back to the model. The correction is shown only if it is good."""

from dataclasses import replace

from ..._response.reply import ModelReply
from ..._support.log import logger
from ..call import Call
from ..problems import ReplyProblem
from ..request import Answered, Log, Request
from .tool_choice import lacks_call, reminder


def correct(call: Call, log: Log) -> Request | None:
    last = log[-1]
    if not isinstance(last, Answered) or lacks_call(call, log):
        return None
    problem = _missing_call(call, last) or last.problem
    made = sum(isinstance(each, Answered) and each.request.purpose == "correction" for each in log)
    if problem is None or made >= call.config.settings.max_corrections:
        return None
    logger.info("Correction: the reply has %s", problem.name)
    return replace(call.follow_up(last.request, last.reply, problem), purpose="correction")


def _missing_call(call: Call, outcome: Answered) -> ReplyProblem | None:
    """Return a reminder if a forced call did not come. Some hosts ignore a forced choice."""
    choice, reply = outcome.request.tool_choice, outcome.reply
    if choice.must_call and reply.has_ended_turn and not reply.calls:
        return ReplyProblem("no call", instruction=reminder(call, choice))
    return None


def good_correction(log: Log) -> ModelReply | None:
    """Return the last reply, if it is a correction that can stand in for what was wrong."""
    match log[-1]:
        case Answered(Request(purpose="correction") as request, _, reply, None):
            needs_call = request.tool_choice.must_call or bool(reply.calls)
            if reply.has_ended_turn and (reply.has_valid_call or not needs_call):
                return reply
    return None
