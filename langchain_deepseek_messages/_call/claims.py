"""Finds the most that a request can use, which is what it reserves of a budget."""

from .._admission.budget import Budget, Claim
from .._flow.steps import Flow, Invoke
from .._request.media import Attachment
from .._request.tools import is_server_tool
from .._uploads.payloads import payload_of
from .._wire.json import Json
from ..attachments._pages import Pages, count_pages
from ..errors import UnsupportedContentError
from .call import CallContext
from .request import RequestPlan, body_fields
from .tokens import estimate_fields
from .write import resolve_attachments

_INPUT_MARGIN = 1.25  # since the estimate of the input can be low
_MOST_TOKENS_ON_A_PAGE = 5000
_LARGEST_CONTEXT = 2**20  # for a model that declares none


def documents(request: RequestPlan) -> list[Attachment]:
    return [item for item in request.conversation.attachments if item.kind == "document"]


def request_claims(call: CallContext, request: RequestPlan) -> Flow[dict[Budget, Claim]]:
    """Return what a request asks of each budget."""
    if not request.conversation.attachments:
        return _claims(call, request)
    claims: dict[Budget, Claim] = yield from Invoke(_claims, call, request)  # it opens them
    return claims


def resolve_without_sending(
    call: CallContext, request: RequestPlan
) -> Flow[dict[Attachment, list[Json]]]:
    """Upload the attachments of a request that will not be sent, and pay for their pages."""
    pages = (yield from Invoke(_count_pages, call, request)).number if documents(request) else 0
    uploads = resolve_attachments(call, request)
    return (yield from call.bill.prepay(call.api, pages, uploads) if pages else uploads)


def _claims(call: CallContext, request: RequestPlan) -> dict[Budget, Claim]:
    """Only the service knows how much text a web tool or a file will add.

    Where no count of pages bounds that, the context window does.
    """
    config, conversation = call.config, request.conversation
    pages = _count_pages(call, request)
    input_tokens: float = config.model.context_window or _LARGEST_CONTEXT
    if pages.is_exact and not any(map(is_server_tool, conversation.tools)):
        fields = body_fields(request, config, call.warnings, call.user_id)
        images = [item for item in conversation.attachments if item.kind == "image"]
        estimate = estimate_fields(fields, images, config) * _INPUT_MARGIN
        input_tokens = min(input_tokens, estimate + pages.number * _MOST_TOKENS_ON_A_PAGE)
    return call.bill.claims(pages.number, input_tokens, request.max_tokens)


def _count_pages(call: CallContext, request: RequestPlan) -> Pages:
    counts = [_pages_of(document, call) for document in documents(request)]
    return Pages(sum(each.number for each in counts), all(each.is_exact for each in counts))


def _pages_of(document: Attachment, call: CallContext) -> Pages:
    """Return the pages that uploading a document would have parsed."""
    if document.source.data is None:  # it is stored already, and its size is unknown
        return Pages(0)
    policy, account = call.config.settings.attachments, call.api.account
    try:
        payload = payload_of(document, policy, account)
    except UnsupportedContentError:  # so it will not be sent
        return Pages(0, is_exact=True)
    if payload.purpose == "user_data":
        return Pages(0)
    pages: Pages | None = account.page_counts.get(payload.digest)
    if pages is None:
        pages = count_pages(payload.read(document, policy, account))
        account.page_counts.put(payload.digest, pages)
    return pages
