"""Sends the requests of one call: their attachments, extensions and recoveries."""

import logging
from dataclasses import replace
from functools import cached_property, partial

from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._http.json_api import JsonApi
from .._request.fingerprint import Fingerprint
from .._request.media import Attachment
from .._request.tools import client_tool_names, wire_name
from .._request.warnings import Warnings
from .._response.message import CallResult
from .._response.reply import CallRules, Listener, ModelReply
from .._response.usage import usage_metadata
from .._support.log import logger
from .._uploads.resolver import Resolver, cited_file_ids
from .._wire.json import Json
from ..attachments._files import FilesApi
from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError
from ..extensions import ExtendedBody
from .attempts import Attempts
from .billing import Bill
from .drafts import Ask, draft_body, serialize
from .filler import needs_filler, with_filler
from .fitting import ContextFit
from .modes import tool_mode
from .slips import find_fault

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
    """An overflow too, so that reasoning is shed and summarization steps in."""


class Exchange:
    """Sends Messages requests, and changes one where that gets it past a refusal.

    Args:
        config: The call's settings.
        api: Where the requests go.
        warnings: Collects the warnings about them.
        fit: How much of the history they carry.
        bill: Counts and prices them.
        previous_turns: How many turns the thread's last request had.
    """

    def __init__(
        self,
        config: CallConfig,
        api: JsonApi,
        warnings: Warnings,
        fit: ContextFit,
        bill: Bill,
        previous_turns: int,
    ) -> None:
        self.fingerprint: Fingerprint | None = None
        """That of the first request that was answered."""
        self._config = config
        self._api = api
        self._warnings = warnings
        self._fit = fit
        self._bill = bill
        self._tries_filler = False
        self._previous_turns = previous_turns

    @cached_property
    def _resolver(self) -> Resolver:
        policy, reads_images = self._config.settings.attachments, self._config.model.images
        return Resolver(FilesApi(self._api), policy, self._warnings, reads_images=reads_images)

    def resolve(self, ask: Ask) -> Flow[tuple[dict[Attachment, Json], JsonApi]]:
        """Return the blocks for a request's attachments, and the API to send it to."""
        if not ask.conversation.attachments:
            return {}, self._api
        blocks = yield from self._resolver.resolve(ask.conversation.attachments)
        if not cited_file_ids(blocks):
            return blocks, self._api
        return blocks, replace(self._api, endpoint=self._api.endpoint.with_files())

    def send(self, ask: Ask, result: CallResult, listener: Listener) -> Flow[ModelReply]:
        """Send a request, and add its reply to `result`."""
        new_reply = partial(self._new_reply, ask, listener)
        while True:
            body = draft_body(ask, self._config, self._fit, filler=self._tries_filler)
            blocks, api = yield from self.resolve(ask)
            content, fingerprint = serialize(body, blocks, self._warnings, self._previous_turns)
            attempts = Attempts(self._config, api, self._bill, result, listener, new_reply)
            parts_before = len(result.parts)
            try:
                reply = yield from attempts.send((yield from self._extended(body, content)))
                break
            except DeepSeekError as error:
                has_begun = len(result.parts) > parts_before
                if has_begun or not (yield from self._recover(error, ask, body, len(content))):
                    raise
                logger.info("Sending a changed request, after %s", error.code)
        if self._tries_filler:
            needs_filler.put(self._config.root, True)
        if blocks:
            self._resolver.accepted()
        self.fingerprint = self.fingerprint or self._with_outcome(fingerprint, reply)
        return reply

    def _extended(self, body: Json, content: bytes) -> Flow[ExtendedBody]:
        self._warnings.flush()
        extended = ExtendedBody(content)
        yield from extended.extend(self._config.settings.request_extensions)
        if len(extended.content) > MAX_REQUEST_BYTES:
            raise RequestTooLargeError(
                f"The request is over DeepSeek's limit of {MAX_REQUEST_BYTES >> 20} MiB. "
                "Shorten the history."
            )
        if logger.isEnabledFor(logging.DEBUG):
            shown = {name: body[name] for name in _LOGGED_FIELDS if name in body}
            sizes = len(extended.content), len(body["messages"]), len(body.get("tools", ()))
            logger.debug("Sending %d bytes, %d turns and %d tools, with %s", *sizes, shown)
        return extended

    def _recover(self, error: DeepSeekError, ask: Ask, body: Json, size: int) -> Flow[bool]:
        if isinstance(error, ContextWindowExceededError):
            error.max_tokens = body["max_tokens"]
            return self._fit.tighten(error, ask.conversation.turns, size)
        if isinstance(error, InvalidRequestError) and error.lacks_thinking:
            self._tries_filler = with_filler(body) != body
            return self._tries_filler
        if isinstance(error, InvalidRequestError) and ask.conversation.attachments:
            return (yield from self._resolver.recover(error, body["messages"]))
        return False

    def _new_reply(self, ask: Ask, listener: Listener, first_index: int) -> ModelReply:
        names = {wire_name(name): name for name in client_tool_names(ask.conversation.tools)}
        # With a free choice, a call to an unknown tool is for the agent to answer.
        is_free = ask.choice.mode == "auto" and len(ask.choice.allowed) == len(names)
        allowed = None if is_free else set(map(wire_name, ask.choice.allowed))
        rules = CallRules(names, allowed, partial(find_fault, ask.conversation.tools, ask.check))
        return tool_mode(self._config).reply_class(listener, first_index, rules)

    def _with_outcome(self, fingerprint: Fingerprint, reply: ModelReply) -> Fingerprint:
        """Add this request's own counts, since the message will have those of the whole call."""
        fingerprint["cached_tokens"] = reply.usage.get("cache_read_input_tokens", 0)
        fingerprint["input_tokens"] = usage_metadata(reply.usage)["input_tokens"]
        fingerprint["context_window"] = self._config.model.context_window
        fingerprint["miss_price"] = self._bill.price_of_a_miss()
        return fingerprint
