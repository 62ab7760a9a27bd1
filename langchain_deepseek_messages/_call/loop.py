"""The one loop of a call: send, note the outcome, and send what a remedy proposes."""

from collections.abc import Callable

from .._flow.steps import Flow
from .call import CallContext, Log, Outcome
from .conclude import conclude
from .remedies import attachments, context, cut, follow_ups, thinking
from .request import RequestPlan
from .send import send

MAX_REQUESTS = 24
"""Not counting corrections. Each remedy gives up sooner, so only several together reach it."""

Remedy = Callable[[CallContext, Log], RequestPlan | None]
"""Returns the next request if it handles the last outcome. It counts its tries in the log."""

_REMEDIES: tuple[Remedy, ...] = (
    attachments.leave_out_inline_images,
    context.make_room,
    thinking.add_placeholder,
    attachments.replace_refused,
    cut.stop_thinking,
    follow_ups.force_call,
    follow_ups.correct,
)


def run(call: CallContext, first: RequestPlan) -> Flow[None]:
    log: list[Outcome] = []
    request: RequestPlan | None = first
    while request and len(log) < MAX_REQUESTS + call.config.settings.max_corrections:
        log.append((yield from send(call, request, log)))
        request = _next_request(call, log)
    yield from conclude(call, log)


def _next_request(call: CallContext, log: Log) -> RequestPlan | None:
    for remedy in _REMEDIES:
        if request := remedy(call, log):
            return request
    return None
