"""Turns one request into its outcome."""

import logging
from collections.abc import Sequence
from functools import partial

from langchain_core.messages import BaseMessage

from .._flow.steps import Flow
from .._request.fingerprint import read_fingerprint
from .._request.media import Attachment
from .._request.tools import client_tool_names, wire_name
from .._response.reply import CallRules
from .._support.log import logger
from .._wire.json import Json
from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError
from ..extensions import ExtendedBody
from .attempts import Attempts
from .body import body_fields, serialize
from .call import Call
from .problems import find_fault, find_problem, needs_arguments
from .request import Answered, Body, Failed, Log, Outcome, Rejected, Request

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


class RequestTooLargeError(InvalidRequestError, ContextWindowExceededError):
    """An overflow too, so that reasoning is dropped and summarization steps in."""


def send(call: Call, request: Request, log: Log) -> Flow[Outcome]:
    if log and isinstance(log[-1], Rejected):
        logger.info("Sending a changed request, after %s", log[-1].error.code)
    try:
        body = yield from _write(call, request)
    except DeepSeekError as error:
        return Failed(request, error)
    attempts = Attempts(call, request, body, _call_rules(call, request))
    try:
        reply = yield from attempts.send((yield from _extended(call, body)))
    except DeepSeekError as error:
        if isinstance(error, ContextWindowExceededError):
            error.max_tokens = request.max_tokens
        return Failed(request, error) if attempts.has_content else Rejected(request, body, error)
    problem = yield from find_problem(reply, call.check)
    return Answered(request, body, reply, problem)


def resolve_attachments(call: Call, request: Request) -> Flow[dict[Attachment, Json]]:
    attachments = request.conversation.attachments
    if not attachments:
        return {}
    left_out = {*request.omitted, *request.suspected}
    return (yield from call.resolver.resolve(attachments, left_out, request.stale_uploads))


def _write(call: Call, request: Request) -> Flow[Body]:
    fields = body_fields(request, call.config, call.warnings, call.user_id)
    fields["stream"] |= call.is_live and request.purpose == "answer"
    blocks = yield from resolve_attachments(call, request)
    return serialize(fields, blocks, call.warnings, _turns_of_last_request(call.messages))


def _extended(call: Call, body: Body) -> Flow[ExtendedBody]:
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


def _call_rules(call: Call, request: Request) -> CallRules:
    tools, choice = request.conversation.tools, request.tool_choice
    names = {wire_name(name): name for name in client_tool_names(tools)}
    # With a free choice, a call to an unknown tool is for the agent to answer.
    is_free = choice.mode == "auto" and len(choice.allowed) == len(names)
    allowed = None if is_free else set(map(wire_name, choice.allowed))
    said = (reply.text for reply in reversed(call.result.replies) if not reply.is_broken)
    return CallRules(
        names,
        allowed,
        find_fault=partial(find_fault, tools, call.check),
        needs_arguments=partial(needs_arguments, tools),
        said_before=next(filter(None, said), ""),
        may_be_empty=call.config.settings.max_corrections > 0 and not request.feedback,
    )


def _turns_of_last_request(messages: Sequence[BaseMessage]) -> int:
    replies = (each for each in reversed(messages) if each.type in ("ai", "AIMessageChunk"))
    reply = next(replies, None)
    fingerprint = read_fingerprint(reply.response_metadata) if reply else None
    return fingerprint["turns"] if fingerprint else 0
