"""One Messages request, sent until it succeeds or may not be sent again."""

from collections.abc import Callable
from time import monotonic

from .._config.call_config import CallConfig
from .._http.admission import Admission
from .._http.failures import request_id, translated
from .._http.json_api import JsonApi
from .._http.requests import HttpRequest
from .._http.responses import drain, open_response
from .._http.steps import Flow
from .._response.message import CallResult
from .._response.reply import Listener, ModelReply
from ..errors import DeepSeekError
from ..extensions import ExtendedBody
from .reading import hand_over, read_reply


class Attempts:
    """Sends one request body, with retries, and reads its reply.

    Args:
        config: The call's settings.
        api: Where the request goes.
        result: Gets the reply.
        listener: Is told how the reply grows.
        new_reply: Makes the empty reply for an attempt, given the index of its first part.
    """

    def __init__(
        self,
        config: CallConfig,
        api: JsonApi,
        result: CallResult,
        listener: Listener,
        new_reply: Callable[[int], ModelReply],
    ) -> None:
        self._api = api
        self._result = result
        self._listener = listener
        self._new_reply = new_reply
        cap = config.settings.max_concurrent_requests
        self._admission = Admission(api.endpoint, config.model.name, cap, api.timeout)

    def send(self, body: ExtendedBody) -> Flow[ModelReply]:
        endpoint, shown = self._api.endpoint, self._listener.answer_chunks
        headers = {**endpoint.headers, "content-type": "application/json"}
        url, payload = f"{endpoint.root}/messages", {"content": body.content}
        request = HttpRequest("POST", url, headers, self._api.timeout, payload)
        reply = yield from self._api.retried(
            lambda: self._attempt(request, body),
            self._admission,
            can_repeat=lambda error: self._listener.answer_chunks == shown,
        )
        yield from self._listener.take()
        return reply

    def _attempt(self, request: HttpRequest, body: ExtendedBody) -> Flow[ModelReply]:
        sent_at = monotonic()
        response = yield from open_response(request, self._api.endpoint)
        self._admission.answered()
        self._result.set_aside_broken_reply(was_shown=self._listener.is_watched)
        reply = self._new_reply(len(self._result.parts))
        reply.request_id = request_id(response)
        self._result.replies.append(reply)
        try:
            with translated(self._api.endpoint, request.timeout, response):
                yield from body.accept()
                yield from read_reply(response, reply, self._api, self._admission, sent_at)
        except DeepSeekError:
            reply.is_broken = True
            reply.settle()  # whoever adds up the chunks so far must not get a runnable cut call
            yield from hand_over(self._listener, self._admission)
            raise
        reply.settle()
        yield from drain(response)
        return reply
