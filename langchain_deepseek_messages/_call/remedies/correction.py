"""Sends an unusable reply back to the model, unseen. Unless that works, the reply stays."""

from dataclasses import replace

from ..._response.reply import ModelReply
from ..._support.log import logger
from ..call import Call
from ..request import Answered, Log, Request
from .tool_choice import lacks_call


def correct(call: Call, log: Log) -> Request | None:
    last = log[-1]
    if not (isinstance(last, Answered) and last.problem) or lacks_call(call, log):
        return None
    made = sum(isinstance(each, Answered) and each.request.purpose == "correction" for each in log)
    if made >= call.config.settings.max_corrections:
        return None
    logger.info("Correction: the reply has %s", last.problem.name)
    return replace(call.follow_up(last.request, last.reply, last.problem), purpose="correction")


def good_correction(log: Log) -> ModelReply | None:
    """Return the last reply, if it is a correction that can stand in for what was wrong."""
    match log[-1]:
        case Answered(Request(purpose="correction") as request, _, reply, None):
            needs_call = request.tool_choice.must_call or bool(reply.calls)
            if reply.has_ended_turn and (reply.has_valid_call or not needs_call):
                return reply
    return None
