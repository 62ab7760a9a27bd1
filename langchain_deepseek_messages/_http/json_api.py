"""Requests whose answer is one JSON object."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from .._flow.steps import Flow
from ..errors import DeepSeekError, InvalidResponseError
from .admission import Admission
from .endpoint import Endpoint
from .failures import translated
from .requests import HttpRequest
from .responses import open_response, read_body
from .retries import with_retries

_MAX_ANSWER_BYTES = 8 * 2**20


class JsonAnswer(BaseModel):
    """The base of the service's answers. Fields that we do not know are passed over."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)


T = TypeVar("T")
A = TypeVar("A", bound=JsonAnswer)


@dataclass(frozen=True)
class JsonApi:
    endpoint: Endpoint
    timeout: float
    max_retries: int

    def call(self, name: str, method: str, url: str, shape: type[A], **payload: Any) -> Flow[A]:
        """Like `call_once`, but repeat the request after a transient failure."""
        admission = Admission(self.endpoint, name, None, self.timeout)

        def attempt() -> Flow[A]:
            answer = yield from self.call_once(name, method, url, shape, **payload)
            admission.answered()  # which lets a learned limit creep back up
            return answer

        return self.retried(attempt, admission)

    def retried(
        self,
        attempt: Callable[[], Flow[T]],
        admission: Admission,
        can_repeat: Callable[[DeepSeekError], bool] = lambda error: True,
    ) -> Flow[T]:
        return with_retries(attempt, admission, self.max_retries, self.timeout, can_repeat)

    def call_once(
        self, name: str, method: str, url: str, shape: type[A], **payload: Any
    ) -> Flow[A]:
        """Send one request, and return its answer.

        Args:
            name: What errors call the request.
            method: The HTTP method.
            url: The whole URL.
            shape: The class of the answer.
            **payload: httpx's `content`, `params`, `data` and `files`.
        """
        request = HttpRequest(method, url, self.endpoint.headers, self.timeout, payload)
        response = yield from open_response(request, self.endpoint)
        with translated(self.endpoint, self.timeout, response):
            body = yield from read_body(response, _MAX_ANSWER_BYTES, self.timeout)
            try:
                return shape.model_validate_json(b"{}" if response.status_code == 204 else body)
            except ValidationError as cause:
                raise InvalidResponseError(
                    f"The {name} answered HTTP {response.status_code} with something other than "
                    "the expected JSON. Check base_url and any gateway."
                ) from cause
