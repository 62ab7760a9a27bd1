"""The Files API, as flows."""

import re
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .._http.endpoint import Endpoint
from .._http.failures import translated
from .._http.responses import open_response, read_body, with_retries
from .._http.session import Request
from .._http.steps import Flow
from ..errors import InvalidRequestError, InvalidResponseError

MAX_PAGE_SIZE = 1000
_MAX_ANSWER_BYTES = 8 * 2**20
_FILE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,255}")


class _Answer(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)


class FileInfo(_Answer):
    """A stored file. The service does not report when it expires."""

    id: str = Field(min_length=1)
    filename: str = ""
    mime_type: str | None = None
    size_bytes: int | None = None
    created_at: datetime | None = None


class FilePage(_Answer):
    """One page of files. While `has_more`, pass the last file's id as `after_id` for the next."""

    data: list[FileInfo]
    has_more: bool = False


A = TypeVar("A", bound=_Answer)


class FilesApi:
    def __init__(self, endpoint: Endpoint, timeout: float, max_retries: int) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        self._max_retries = max_retries

    def with_timeout(self, seconds: float) -> "FilesApi":
        return FilesApi(self.endpoint, seconds, self._max_retries)

    def upload(
        self, data: bytes, filename: str, mime_type: str | None, purpose: str, lifetime: int | None
    ) -> Flow[FileInfo]:
        """Never retried: after a lost connection the file may be stored, and billed."""
        form = {"purpose": purpose}  # httpx sends these before the file, as the service demands
        if lifetime is not None:
            form["expires_after[anchor]"] = "created_at"
            form["expires_after[seconds]"] = str(lifetime)
        files = {"file": (filename, data, mime_type)}
        return self._once("upload", "POST", "", FileInfo, data=form, files=files)

    def page(
        self, limit: int, after_id: str | None = None, before_id: str | None = None
    ) -> Flow[FilePage]:
        query = {"limit": limit, "after_id": after_id, "before_id": before_id}
        params = {name: value for name, value in query.items() if value is not None}
        return self._retried("list", "GET", "", FilePage, params=params)

    def every_file(self) -> Flow[list[FileInfo]]:
        files: dict[str, FileInfo] = {}
        after_id = None
        while True:
            page = yield from self.page(MAX_PAGE_SIZE, after_id)
            known = len(files)
            files |= {file.id: file for file in page.data}
            if not page.has_more or len(files) == known:  # a gateway may ignore the cursor
                return list(files.values())
            after_id = page.data[-1].id

    def retrieve(self, file_id: str) -> Flow[FileInfo]:
        return self._retried("retrieve", "GET", _path(file_id), FileInfo)

    def delete(self, file_id: str) -> Flow[None]:
        yield from self._retried("delete", "DELETE", _path(file_id), _Answer)

    def _retried(
        self, operation: str, method: str, path: str, shape: type[A], **payload: Any
    ) -> Flow[A]:
        return with_retries(
            lambda: self._once(operation, method, path, shape, **payload), self._max_retries
        )

    def _once(
        self, operation: str, method: str, path: str, shape: type[A], **payload: Any
    ) -> Flow[A]:
        url = f"{self.endpoint.root}/files{path}"
        request = Request(method, url, self.endpoint.files_headers, self._timeout, payload)
        response = yield from open_response(request, self.endpoint)
        with translated(self.endpoint, self._timeout, response):
            body = yield from read_body(response, _MAX_ANSWER_BYTES, self._timeout)
            try:
                return shape.model_validate_json(b"{}" if response.status_code == 204 else body)
            except ValidationError as cause:
                raise InvalidResponseError(
                    f"The Files {operation} answered HTTP {response.status_code} with something "
                    "other than the expected JSON. Check base_url and any gateway."
                ) from cause


def _path(file_id: str) -> str:
    if not _FILE_ID.fullmatch(file_id := file_id.strip()):
        raise InvalidRequestError("A file id has only letters, digits, '-', '_' and '.'.")
    return f"/{file_id}"
