"""The emulator's Files API."""

import base64
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes, policy
from functools import partial
from typing import cast

import httpx

from .._wire.json import Json
from ._outgoing import Outgoing, RejectedError, Slots, error_response, json_response, stall_actions
from ._script import Cut, Stall, Status

_MUST_BE_PARSED = (".pdf", ".doc", ".docx", ".ppt", ".pptx")


@dataclass(frozen=True)
class StoredFile:
    id: str
    filename: str
    data: bytes = field(repr=False)
    mime_type: str
    purpose: str
    created_at: float
    lifetime: int | None


class FileStore:
    """One account's files. Change any attribute to set up a test.

    Attributes:
        stored: The files by id, oldest first. Remove one to make its id stale.
        uploads: Every file that was uploaded, whether or not it is still stored.
        requests: The method and path of every Files request.
        faults: What the next requests get, one each. None lets a request through.
        available: False plays an endpoint with no Files routes.
        max_files: The quota on the number of files.
        max_bytes: The quota on their total size.
        max_document_uploads: The most documents that are parsed at once. One more gets a 429.
    """

    def __init__(self) -> None:
        self.stored: dict[str, StoredFile] = {}
        self.uploads: list[StoredFile] = []
        self.requests: list[tuple[str, str]] = []
        self.faults: list[Status | Stall | Cut | None] = []
        self.available = True
        self.max_files = 10_000
        self.max_bytes = 25 * 2**30
        self.max_document_uploads = 15
        self._clock_offset = 0.0
        self._lock = threading.RLock()

    def add(
        self,
        data: bytes,
        filename: str,
        *,
        mime_type: str = "application/octet-stream",
        purpose: str = "user_data",
        lifetime: int | None = None,
    ) -> StoredFile:
        """Store a file, as another program on the same account would."""
        file_id, now = f"file-api-{uuid.uuid4()}", time.time() + self._clock_offset
        file = StoredFile(file_id, filename, data, mime_type, purpose, now, lifetime)
        with self._lock:
            self.stored[file.id] = file
        return file

    def advance(self, seconds: float) -> None:
        """Move the store's clock on, so that files expire."""
        self._clock_offset += seconds
        self._expire()

    def _expire(self) -> None:
        now = time.time() + self._clock_offset
        with self._lock:
            for file in list(self.stored.values()):
                if file.lifetime is not None and now >= file.created_at + file.lifetime:
                    del self.stored[file.id]


class FilesRoutes:
    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._parsers = Slots()

    def respond(self, request: httpx.Request, file_id: str | None, *, beta: bool) -> Outgoing:
        respond = partial(self._respond, request, file_id, beta=beta)
        if b"_recognition\r\n" not in request.content[:1024]:  # the purpose comes first
            return respond()
        return self._parsers.serve(self._store.max_document_uploads, respond, "Too many uploads")

    def _respond(self, request: httpx.Request, file_id: str | None, *, beta: bool) -> Outgoing:
        store = self._store
        with store._lock:
            store._expire()
            store.requests.append((request.method, request.url.path))
            if not store.available:
                return Outgoing(404, [])
            fault = store.faults.pop(0) if store.faults else None
            if isinstance(fault, Status):
                return error_response(fault)
            if not beta:
                raise RejectedError("Files requests need the Files beta header.")
            response = json_response(self._route(request, file_id))
        if isinstance(fault, Stall):
            response.actions[:0] = stall_actions(fault, b"\n")
        elif isinstance(fault, Cut):  # the work is done, but the answer is lost
            response.actions = [None]
        return response

    def as_block(self, kind: str, file_id: str) -> Json | None:
        """Return an inline block that stands for a stored file, or None if the id is stale."""
        self._store._expire()
        file = self._store.stored.get(file_id)
        if file is None:
            return None
        if kind == "document":
            return {"type": "text", "text": f"[The text of {file.filename}]"}
        if file.purpose != "user_data":
            raise RejectedError("A parsed document cannot be used in an image block.")
        data = base64.b64encode(file.data).decode()
        source = {"type": "base64", "media_type": file.mime_type, "data": data}
        return {"type": "image", "source": source}

    def _route(self, request: httpx.Request, file_id: str | None) -> Json:
        if file_id is None:
            return self._upload(request) if request.method == "POST" else self._list(request.url)
        if file_id not in self._store.stored:
            raise RejectedError("No such file.", 404)
        if request.method == "DELETE":
            return {"id": self._store.stored.pop(file_id).id, "type": "file_deleted"}
        return _describe(self._store.stored[file_id])

    def _upload(self, request: httpx.Request) -> Json:
        head = f"Content-Type: {request.headers.get('content-type')}\r\n\r\n".encode()
        form: dict[object, str] = {}
        for part in message_from_bytes(head + request.content, policy=policy.HTTP).iter_parts():
            name = part.get_param("name", header="content-disposition")
            data = cast(bytes, part.get_payload(decode=True))
            if name == "file":  # as at DeepSeek, fields after the file come too late
                filename = part.get_filename("")
                return self._store_upload(data, filename, part.get_content_type(), form)
            form[name] = data.decode()
        raise RejectedError("The form has no file.")

    def _store_upload(
        self, data: bytes, filename: str, mime_type: str, form: dict[object, str]
    ) -> Json:
        store, purpose = self._store, form.get("purpose", "user_data")
        if purpose == "user_data" and filename.lower().endswith(_MUST_BE_PARSED):
            raise RejectedError("You have uploaded an unsupported file for this purpose.")
        if len(store.stored) >= store.max_files:
            raise RejectedError(f"User file count limit exceeded: {store.max_files}")
        if sum(len(file.data) for file in store.stored.values()) + len(data) > store.max_bytes:
            raise RejectedError(f"User storage quota exceeded: {store.max_bytes}")
        lifetime = int(form.get("expires_after[seconds]", 0)) or None
        file = store.add(data, filename, mime_type=mime_type, purpose=purpose, lifetime=lifetime)
        store.uploads.append(file)
        return _describe(file)

    def _list(self, url: httpx.URL) -> Json:
        ids, limit = list(reversed(self._store.stored)), int(url.params.get("limit", 20))
        after, before = url.params.get("after_id"), url.params.get("before_id")
        if not 1 <= limit <= 1000 or (after and before) or (after or before) not in (None, *ids):
            raise RejectedError("Invalid limit, after_id or before_id.")
        rest = ids[: ids.index(before)] if before else ids[ids.index(after) + 1 if after else 0 :]
        page = rest[-limit:] if before else rest[:limit]
        return {
            "data": [_describe(self._store.stored[file_id]) for file_id in page],
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
            "has_more": len(rest) > limit,
        }


def _describe(file: StoredFile) -> Json:
    return {
        "id": file.id,
        "type": "file",
        "filename": file.filename,
        "mime_type": file.mime_type,
        "size_bytes": len(file.data),
        "created_at": datetime.fromtimestamp(file.created_at, UTC).isoformat(),
    }
