"""What a request allows of its reply."""

from functools import partial

from .._request.tools import client_tool_names, wire_name
from .._response.reply import CallRules
from .call import CallContext
from .problems import find_fault, needs_arguments
from .request import RequestPlan


def call_rules(call: CallContext, request: RequestPlan) -> CallRules:
    tools, choice = request.conversation.tools, request.tool_choice
    names = {wire_name(name): name for name in client_tool_names(tools)}
    # With a free choice, a call to an unknown tool is for the agent to answer.
    is_free = choice.mode == "auto" and len(choice.allowed) == len(names)
    allowed = None if is_free else set(map(wire_name, choice.allowed))
    said = (reply.text for reply in reversed(call.result.replies) if not reply.is_broken)
    may_be_corrected = call.config.settings.max_corrections > 0 and not request.feedback
    return CallRules(
        names,
        allowed,
        find_fault=partial(find_fault, tools, call.check, strict=bool(call.config.strict)),
        needs_arguments=partial(needs_arguments, tools),
        said_before=next(filter(None, said), ""),
        may_be_empty=may_be_corrected or (call.may_be_silent and not choice.must_call),
        takes_one_call=call.config.takes_one_call,
        stops=(call.config.settings.stop or ()) if call.config.extended else (),
    )
