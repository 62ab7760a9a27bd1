"""Asks again without thinking, after thinking has used up `max_tokens`."""

from dataclasses import replace

from ..._request.tools import client_tool_names
from ..._response.parts import ThinkingPart
from ..._support.reporting import logger
from ..call import Answered, CallContext, Log
from ..request import RequestPlan


def stop_thinking(call: CallContext, log: Log) -> RequestPlan | None:
    last = log[-1]
    if not (isinstance(last, Answered) and last.reply.is_cut and last.reply.is_only_thinking):
        return None
    if not last.request.thinking or _must_think(call, last.request):
        return None
    logger.info("Follow-up: the reply was cut before any answer, so thinking is turned off")
    for part in last.reply.parts:
        if isinstance(part, ThinkingPart):
            part.is_abandoned = True  # the answer does not come from it, so it is not sent back
    return replace(last.request, thinking=False)


def _must_think(call: CallContext, request: RequestPlan) -> bool:
    """Return True if the user asked for thinking, or extended mode needs it for the tools."""
    has_tools = bool(client_tool_names(request.conversation.tools))
    return bool(call.config.wants_thinking) or (has_tools and call.config.tools_need_thinking)
