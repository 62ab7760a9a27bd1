"""Writes a request as the bytes to send, with its attachments and extensions."""

import logging
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from .._flow.steps import Flow
from .._http.failures import RequestTooLargeError
from .._request.fingerprint import read_fingerprint
from .._request.turns import Blocks
from .._support.reporting import logger
from ..extensions import ExtendedBody
from .call import CallContext
from .request import Body, RequestPlan, body_fields, serialize

MAX_REQUEST_BYTES = 48 * 2**20
_LOGGED_FIELDS = (
    "model",
    "max_tokens",
    "thinking",
    "output_config",
    "temperature",
    "top_p",
    "tool_choice",
)


def resolve_attachments(call: CallContext, request: RequestPlan) -> Flow[Blocks]:
    attachments = request.conversation.attachments
    if not attachments:
        return {}
    left_out = {*request.omitted, *request.suspected}
    return (yield from call.resolver.resolve(attachments, left_out, request.stale_uploads))


def write(call: CallContext, request: RequestPlan) -> Flow[Body]:
    fields = body_fields(request, call.config, call.warnings, call.user_id)
    fields["stream"] |= call.is_live and request.purpose == "answer"
    blocks = yield from resolve_attachments(call, request)
    return serialize(fields, blocks, call.warnings, _turns_of_last_request(call.messages))


def extend(call: CallContext, body: Body) -> Flow[ExtendedBody]:
    call.warnings.flush()
    extended, fields = ExtendedBody(body.content), body.fields
    yield from extended.extend(call.config.settings.request_extensions)
    if len(extended.content) > MAX_REQUEST_BYTES:
        raise RequestTooLargeError(
            f"The request is over DeepSeek's limit of {MAX_REQUEST_BYTES >> 20} MiB. "
            "Shorten the history."
        )
    if logger.isEnabledFor(logging.DEBUG):
        shown = {name: fields[name] for name in _LOGGED_FIELDS if name in fields}
        sizes = len(extended.content), len(fields["messages"]), len(fields.get("tools", ()))
        logger.debug("Sending %d bytes, %d turns and %d tools, with %s", *sizes, shown)
    return extended


def _turns_of_last_request(messages: Sequence[BaseMessage]) -> int:
    replies = (each for each in reversed(messages) if each.type in ("ai", "AIMessageChunk"))
    reply = next(replies, None)
    fingerprint = read_fingerprint(reply.response_metadata) if reply else None
    return fingerprint["turns"] if fingerprint else 0
