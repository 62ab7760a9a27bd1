"""The Files API: its requests as flows, and the public client that runs them."""

import copy
import re
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Protocol, Self, TypeVar

from pydantic import Field

from .._admission.batches import is_in_batch
from .._admission.faults import was_never_sent, was_turned_away
from .._api import Api, JsonAnswer
from .._flow.drivers import arun, run
from .._flow.steps import Flow, Invoke
from .._http.session import Clients
from ..errors import DeepSeekError, InvalidRequestError
from ._pages import count_pages

MAX_PAGE_SIZE = 1000
MAX_DOCUMENT_UPLOADS = 15  # at once, for an account
_LASTING_STATUSES = (501, 504, 524)  # there is no such route, or parsing took too long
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


@dataclass(frozen=True)
class NewFile:
    data: bytes = field(repr=False)
    filename: str
    mime_type: str | None
    purpose: str
    lifetime: int | None
    must_be_uploaded: bool = False
    """Whether an image has no other way to go, and so is retried as a document is."""

    @property
    def is_parsed(self) -> bool:
        return self.purpose != "user_data"

    @property
    def is_plain_image(self) -> bool:
        return not self.is_parsed and (self.mime_type or "image/").startswith("image/")


class Payer(Protocol):
    """Who pays for the pages that are parsed."""

    def prepay(self, api: Api, pages: int, uploads: Flow[T]) -> Flow[T]:
        """Run uploads that no request follows, with the price of their pages reserved."""

    def charge_pages(self, pages: int, seconds: float, end: str) -> None: ...


@dataclass(eq=False)
class _Parsing:
    """A document that has been sent. It is billed, unless the service turns it away."""

    pages: int
    sent_at: float


class FilesApi:
    """The Files requests of one call."""

    def __init__(self, api: Api, payer: Payer) -> None:
        self.endpoint, self.account = api.endpoint, api.account
        self._api = api.with_files()
        self._url = f"{api.endpoint.root}/files"
        self._payer = payer
        self._uncharged: set[_Parsing] = set()

    @property
    def patience(self) -> Hashable:
        """All that decides how long a failing upload is tried."""
        return self._api.max_retries, self._api.outage_timeout, is_in_batch()

    def with_timeout(self, seconds: float) -> Self:
        twin = copy.copy(self)
        twin._api = replace(self._api, timeout=seconds)
        return twin

    def upload_alone(self, file: NewFile) -> Flow[FileInfo]:
        """Upload a file that is no part of a request, and so reserves its own fee."""
        pages = yield from _pages_of(file)
        upload = self._upload(file, pages)
        if pages:
            upload = self._payer.prepay(self._api, pages, upload)
        return (yield from upload)

    def upload(self, file: NewFile, on_queue: Callable[[bool], None]) -> Flow[FileInfo]:
        """Upload a file for a request, which has reserved its fee.

        `on_queue` is told when the file begins to wait for its turn, and when that comes.
        """
        on_queue(True)
        return (yield from self._upload(file, (yield from _pages_of(file)), on_queue))

    def charge_unfinished(self) -> None:
        """Charge for the uploads that the caller has stopped waiting for."""
        for parsing in list(self._uncharged):
            self._charge(parsing, "cancelled")

    def _upload(
        self, file: NewFile, pages: int, on_queue: Callable[[bool], None] = lambda is_queued: None
    ) -> Flow[FileInfo]:
        def attempt() -> Flow[FileInfo]:
            on_queue(False)
            try:
                return (yield from self._post_and_pay(file, pages) if pages else self._post(file))
            except DeepSeekError:
                on_queue(True)
                raise

        if file.is_plain_image and not file.must_be_uploaded:
            return (yield from attempt())
        admission = self._api.admission("documents", MAX_DOCUMENT_UPLOADS)
        return (yield from admission.send(attempt, _may_send_again))

    def _post(self, file: NewFile) -> Flow[FileInfo]:
        form = {"purpose": file.purpose}  # httpx sends these first, as the service demands
        if file.lifetime is not None:
            form["expires_after[anchor]"] = "created_at"
            form["expires_after[seconds]"] = str(file.lifetime)
        files = {"file": (file.filename, file.data, file.mime_type)}
        return self._api.call_once(
            "Files upload", "POST", self._url, FileInfo, data=form, files=files
        )

    def _post_and_pay(self, file: NewFile, pages: int) -> Flow[FileInfo]:
        self._uncharged.add(parsing := _Parsing(pages, time.monotonic()))
        end = "cancelled"
        try:
            stored = yield from self._post(file)
            end = "stored"
        except DeepSeekError as error:
            end = error.code
            if was_turned_away(error):
                self._uncharged.discard(parsing)
            raise
        finally:
            self._charge(parsing, end)
        return stored

    def _charge(self, parsing: _Parsing, end: str) -> None:
        """Charge once, though an upload's thread and its caller may both get here."""
        try:
            self._uncharged.remove(parsing)
        except KeyError:
            return
        self._payer.charge_pages(parsing.pages, time.monotonic() - parsing.sent_at, end)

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


def _pages_of(file: NewFile) -> Flow[int]:
    return (yield from Invoke(count_pages, file.data)).number if file.is_parsed else 0


def _may_send_again(error: DeepSeekError) -> bool:
    """Return False if the file may be stored and billed, as after a lost connection."""
    status = error.status_code or 0
    is_passing = status == 429 or (status >= 500 and status not in _LASTING_STATUSES)
    return is_passing or was_never_sent(error)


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

        A document is sent again only after a failure that is not billed. `track_spend` counts the
        pages that are parsed.
        """
        file = NewFile(data, filename, mime_type, purpose, lifetime)
        return self._run(lambda api: api.upload_alone(file))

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
        file = NewFile(data, filename, mime_type, purpose, lifetime)
        return await self._arun(lambda api: api.upload_alone(file))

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
