"""Gets past a gateway that removes blank thinking blocks, as LiteLLM does.

DeepSeek refuses a past tool turn that has no thinking block.
"""

from dataclasses import replace

from ...errors import InvalidRequestError
from ..call import Answered, CallContext, Log, Rejected
from ..request import RequestPlan, with_placeholders


def add_placeholder(call: CallContext, log: Log) -> RequestPlan | None:
    match log[-1]:
        case Rejected(request, body, InvalidRequestError(lacks_thinking=True)):
            turns = body.fields["messages"]
            if with_placeholders(turns) != turns:
                return replace(request, thinking_placeholder=True)
    return None


def is_needed(call: CallContext) -> bool:
    return bool(call.api.account.needs_placeholder.get(call.config.model.name))


def learn(call: CallContext, first: RequestPlan, success: Answered) -> None:
    if success.request.thinking_placeholder and not first.thinking_placeholder:
        call.api.account.needs_placeholder.put(call.config.model.name, True)
