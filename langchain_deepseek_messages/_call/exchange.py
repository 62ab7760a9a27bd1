"""Sends the requests of one call: their attachments, extensions, retries and recoveries."""

from dataclasses import replace
from functools import cached_property, partial

from .._config.call_config import CallConfig
from .._http.json_api import JsonApi
from .._http.steps import Flow
from .._request.body import build_body
from .._request.media import Attachment
from .._request.report import Report
from .._request.tools import client_tool_names, wire_name
from .._response.message import CallResult
from .._response.reply import CallRules, Listener, ModelReply
from .._uploads.resolver import Resolver, cited_file_ids
from .._wire.json import Json
from ..attachments._files import FilesApi
from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError
from ..extensions import ExtendedBody
from .attempts import Attempts
from .drafts import Ask, serialize
from .fitting import ContextFit
from .modes import tool_mode
from .slips import find_fault

MAX_REQUEST_BYTES = 48 * 2**20


class Exchange:
    """Sends Messages requests, with retries, and reads their replies.

    Args:
        config: The call's settings.
        api: Where the requests go.
        report: Collects the warnings about them.
        fit: How much of the history they carry.
    """

    def __init__(self, config: CallConfig, api: JsonApi, report: Report, fit: ContextFit) -> None:
        self._config = config
        self._api = api
        self._report = report
        self._fit = fit
        self._mode = tool_mode(config)

    @cached_property
    def _resolver(self) -> Resolver:
        policy, reads_images = self._config.settings.attachments, self._config.model.images
        return Resolver(FilesApi(self._api), policy, self._report, reads_images=reads_images)

    def send(self, ask: Ask, result: CallResult, listener: Listener) -> Flow[ModelReply]:
        """Add the reply to `result`. A refusal that a changed request can avoid is not the end."""
        attachments = ask.conversation.attachments
        while True:
            body = self._body(ask)
            blocks = (yield from self._resolver.resolve(attachments)) if attachments else {}
            content = serialize(body, blocks, self._report)
            parts_before = len(result.parts)
            try:
                reply = yield from self._post(content, blocks, ask, result, listener)
            except DeepSeekError as error:
                has_begun = len(result.parts) > parts_before
                if has_begun or not (yield from self._recover(error, ask, body, len(content))):
                    raise
            else:
                if attachments:
                    self._resolver.accepted()
                return reply

    def _body(self, ask: Ask) -> Json:
        conversation = self._fit.apply(ask.conversation)
        fields = self._mode.model_input(conversation, ask.choice, thinking=ask.thinking)
        return build_body(
            fields,
            self._config,
            thinking=ask.thinking,
            max_tokens=self._fit.max_tokens,
            title=ask.title,
        )

    def _recover(self, error: DeepSeekError, ask: Ask, body: Json, size: int) -> Flow[bool]:
        if isinstance(error, ContextWindowExceededError):
            error.max_tokens = body["max_tokens"]
            return self._fit.tighten(error, ask.conversation.turns, size)
        if isinstance(error, InvalidRequestError) and ask.conversation.attachments:
            return (yield from self._resolver.recover(error, body["messages"]))
        return False

    def _post(
        self,
        content: bytes,
        blocks: dict[Attachment, Json],
        ask: Ask,
        result: CallResult,
        listener: Listener,
    ) -> Flow[ModelReply]:
        self._report.warn()
        extended = ExtendedBody(content)
        yield from extended.extend(self._config.settings.request_extensions)
        if len(extended.content) > MAX_REQUEST_BYTES:
            raise RequestTooLargeError(
                f"The request is over DeepSeek's limit of {MAX_REQUEST_BYTES >> 20} MiB. "
                "Shorten the history."
            )
        api = self._api
        if cited_file_ids(blocks):
            api = replace(api, endpoint=api.endpoint.with_files())
        new_reply = partial(self._new_reply, ask, listener)
        return (yield from Attempts(self._config, api, result, listener, new_reply).send(extended))

    def _new_reply(self, ask: Ask, listener: Listener, first_index: int) -> ModelReply:
        names = {wire_name(name): name for name in client_tool_names(ask.conversation.tools)}
        # With a free choice, a call to an unknown tool is for the agent to answer.
        is_free = ask.choice.mode == "auto" and len(ask.choice.allowed) == len(names)
        allowed = None if is_free else set(map(wire_name, ask.choice.allowed))
        rules = CallRules(names, allowed, partial(find_fault, ask.conversation.tools, ask.check))
        return self._mode.reply_class(listener, first_index, rules)


class RequestTooLargeError(InvalidRequestError, ContextWindowExceededError):
    """An overflow too, so that reasoning is shed and summarization steps in."""
