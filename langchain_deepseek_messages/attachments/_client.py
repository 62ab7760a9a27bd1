"""The public face of the Files API."""

from collections.abc import Callable
from typing import TypeVar

from .._flow.drivers import arun, run
from .._flow.steps import Flow
from .._http.session import Clients
from ._files import FileInfo, FilePage, FilesApi

T = TypeVar("T")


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
