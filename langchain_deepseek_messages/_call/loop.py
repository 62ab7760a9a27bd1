"""The one loop of a call: send, note the outcome, and send what a remedy proposes."""

from collections.abc import Callable

from .._flow.steps import Flow
from .call import Call
from .conclude import conclude
from .remedies import attachments, context, correction, thinking, tool_choice
from .request import Log, Outcome, Request
from .send import send

MAX_REQUESTS = 24
"""Beside corrections. The remedies' own budgets end sooner, unless several are needed at once."""

Remedy = Callable[[Call, Log], Request | None]
"""Returns the next request if the last outcome is its business. It counts its budget in the log."""

_REMEDIES: tuple[Remedy, ...] = (
    context.make_room,
    thinking.add_placeholder,
    attachments.replace_refused,
    tool_choice.force_call,
    correction.correct,
)


def run(call: Call, first: Request) -> Flow[None]:
    log: list[Outcome] = []
    request: Request | None = first
    while request and len(log) < MAX_REQUESTS + call.config.settings.max_corrections:
        log.append((yield from send(call, request, log)))
        request = _next_request(call, log)
    yield from conclude(call, log)


def _next_request(call: Call, log: Log) -> Request | None:
    return next(filter(None, (remedy(call, log) for remedy in _REMEDIES)), None)
