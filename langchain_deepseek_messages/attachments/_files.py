"""The Files API: its requests as flows, and the public client that runs them."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from pydantic import Field

from .._account import Api, JsonAnswer
from .._admission.admission import Admission
from .._flow.drivers import arun, run
from .._flow.steps import Flow
from .._http.session import Clients
from ..errors import DeepSeekError, InvalidRequestError

MAX_PAGE_SIZE = 1000
MAX_DOCUMENT_UPLOADS = 15  # at once, for an account
_FILE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,255}")

T = TypeVar("T")


class FileInfo(JsonAnswer):
    """A stored file. The service does not report when it expires."""

    id: str = Field(min_length=1)
    filename: str = ""
    mime_type: str | None = None
    size_bytes: int | None = None
    created_at: datetime | None = None


class FilePage(JsonAnswer):
    """One page of files. While `has_more`, pass the last file's id as `after_id` for the next."""

    data: list[FileInfo]
    has_more: bool = False


class FilesApi:
    def __init__(self, api: Api) -> None:
        self.endpoint, self.account = api.endpoint, api.account
        self._plain = api
        self._api = api.with_files()
        self._url = f"{api.endpoint.root}/files"

    def with_timeout(self, seconds: float) -> "FilesApi":
        return FilesApi(replace(self._plain, timeout=seconds))

    def upload(
        self,
        data: bytes,
        filename: str,
        mime_type: str | None,
        purpose: str,
        lifetime: int | None,
        on_queue: Callable[[bool], None] = lambda is_queued: None,
    ) -> Flow[FileInfo]:
        """Upload a file. Only a document that the service has turned away is sent again.

        After a lost connection the file may be stored, and billed.
        """
        form = {"purpose": purpose}  # httpx sends these before the file, as the service demands
        if lifetime is not None:
            form["expires_after[anchor]"] = "created_at"
            form["expires_after[seconds]"] = str(lifetime)
        files = {"file": (filename, data, mime_type)}
        send = partial(
            self._api.call_once, "Files upload", "POST", self._url, FileInfo, data=form, files=files
        )
        if purpose == "user_data" and (mime_type or "image/").startswith("image/"):
            return send()

        def attempt() -> Flow[FileInfo]:
            on_queue(False)
            try:
                return (yield from send())
            except DeepSeekError:
                on_queue(True)
                raise

        on_queue(True)
        lane, api = self.account.lane("documents"), self._api
        admission = Admission(lane, MAX_DOCUMENT_UPLOADS, api.timeout, api.max_retries)
        return admission.send(attempt, can_repeat=lambda error: error.status_code in (429, 503))

    def page(
        self, limit: int, after_id: str | None = None, before_id: str | None = None
    ) -> Flow[FilePage]:
        query = {"limit": limit, "after_id": after_id, "before_id": before_id}
        params = {name: value for name, value in query.items() if value is not None}
        return self._api.call("Files list", "GET", self._url, FilePage, params=params)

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
        return self._api.call("Files retrieve", "GET", self._url + _path(file_id), FileInfo)

    def delete(self, file_id: str) -> Flow[None]:
        yield from self._api.call("Files delete", "DELETE", self._url + _path(file_id), JsonAnswer)


def _path(file_id: str) -> str:
    file_id = file_id.strip()
    if not _FILE_ID.fullmatch(file_id):
        raise InvalidRequestError("A file id has only letters, digits, '-', '_' and '.'.")
    return f"/{file_id}"


class FilesClient:
    """Uploads, lists, retrieves and deletes files. Get one from `model.files`.

    Images and documents in messages are uploaded without it.
    """

    def __init__(self, connect: Callable[[], Flow[FilesApi]], clients: Clients) -> None:
        self._connect = connect
        self._clients = clients

    def upload(
        self,
        data: bytes,
        filename: str,
        *,
        mime_type: str | None = None,
        purpose: str = "user_data",
        lifetime: int | None = None,
    ) -> FileInfo:
        """Store a file for `lifetime` seconds, or for good.

        A document is sent again after a 429 or 503, which is never billed. Nothing else is.
        """
        return self._run(lambda api: api.upload(data, filename, mime_type, purpose, lifetime))

    async def aupload(
        self,
        data: bytes,
        filename: str,
        *,
        mime_type: str | None = None,
        purpose: str = "user_data",
        lifetime: int | None = None,
    ) -> FileInfo:
        """The async form of `upload`."""
        return await self._arun(
            lambda api: api.upload(data, filename, mime_type, purpose, lifetime)
        )

    def list(
        self, *, limit: int = 20, after_id: str | None = None, before_id: str | None = None
    ) -> FilePage:
        """Return one page of up to 1,000 of the account's files."""
        return self._run(lambda api: api.page(limit, after_id, before_id))

    async def alist(
        self, *, limit: int = 20, after_id: str | None = None, before_id: str | None = None
    ) -> FilePage:
        """The async form of `list`."""
        return await self._arun(lambda api: api.page(limit, after_id, before_id))

    def retrieve(self, file_id: str) -> FileInfo:
        """Return a file's metadata. The service offers no download."""
        return self._run(lambda api: api.retrieve(file_id))

    async def aretrieve(self, file_id: str) -> FileInfo:
        """The async form of `retrieve`."""
        return await self._arun(lambda api: api.retrieve(file_id))

    def delete(self, file_id: str) -> None:
        """Delete a file."""
        self._run(lambda api: api.delete(file_id))

    async def adelete(self, file_id: str) -> None:
        """The async form of `delete`."""
        await self._arun(lambda api: api.delete(file_id))

    def _run(self, operation: Callable[[FilesApi], Flow[T]]) -> T:
        return run(self._connected(operation), self._clients)

    async def _arun(self, operation: Callable[[FilesApi], Flow[T]]) -> T:
        return await arun(self._connected(operation), self._clients)

    def _connected(self, operation: Callable[[FilesApi], Flow[T]]) -> Flow[T]:
        api = yield from self._connect()
        return (yield from operation(api))
