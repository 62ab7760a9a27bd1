"""An account's API as one call uses it, and its requests whose answer is one JSON object."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from .._admission.admission import Admission
from .._flow.steps import Flow
from .._http.endpoint import Endpoint
from .._http.failures import translated
from .._http.requests import HttpRequest
from .._http.responses import Deadline, open_response, read_body
from ..errors import InvalidResponseError
from .account import Account

_MAX_ANSWER_BYTES = 8 * 2**20


class JsonAnswer(BaseModel):
    """The base of the service's answers. Fields that we do not know are passed over."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)


A = TypeVar("A", bound=JsonAnswer)


@dataclass(frozen=True)
class Api:
    endpoint: Endpoint
    account: Account
    timeout: float
    max_retries: int

    def with_header(self, name: str, value: str) -> "Api":
        return replace(self, endpoint=self.endpoint.with_header(name, value))

    def with_files(self) -> "Api":
        return replace(self, endpoint=self.endpoint.with_files())

    def call(self, name: str, method: str, url: str, shape: type[A], **payload: Any) -> Flow[A]:
        """Like `call_once`, but repeat the request after a transient failure."""
        admission = Admission(self.account.lane(name), None, self.timeout, self.max_retries)

        def attempt() -> Flow[A]:
            answer = yield from self.call_once(name, method, url, shape, **payload)
            admission.note_answer()  # which lets a learned limit creep back up
            return answer

        return admission.send(attempt)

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
            body = yield from read_body(response, _MAX_ANSWER_BYTES, Deadline(self.timeout))
            try:
                return shape.model_validate_json(b"{}" if response.status_code == 204 else body)
            except ValidationError as cause:
                raise InvalidResponseError(
                    f"The {name} answered HTTP {response.status_code} with something other than "
                    "the expected JSON. Check base_url and any gateway."
                ) from cause
