"""The exact bytes that stand for an attachment. The same input always gives the same bytes."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from .._api import Account
from .._request.media import Attachment
from .._support.forking import importing
from .._support.lru import LruCache
from .._wire.file_types import DOCUMENTS, PARSED_DOCUMENTS, type_by_signature
from ..attachments._policy import MIB, AttachmentPolicy
from ..errors import UnsupportedContentError
from .images import ImageFile, Page
from .png import without_bad_extras

T = TypeVar("T")

_SERVICE_FORMATS = {f"image/{kind}": kind for kind in ("jpeg", "png", "gif", "webp")}
_OFFICE_FOLDERS = {"word": "docx", "ppt": "pptx", "xl": "xlsx"}
_MAX_PARSED_BYTES = 100 * MIB
_MAX_OTHER_BYTES = 32 * MIB

# Token counts have no account, and are asked for many times over.
_piece_counts = LruCache[int](50_000)


@dataclass(frozen=True, slots=True)
class Payload:
    """A file to upload or inline. Payloads with the same bytes and purpose are equal."""

    digest: str
    size: int
    extension: str
    mime_type: str
    purpose: str
    made_from_frame: int | None = field(default=None, compare=False)
    """None if these are the attachment's own bytes."""

    def read(self, attachment: Attachment, policy: AttachmentPolicy, account: Account) -> bytes:
        if self.made_from_frame is None:
            return attachment.decode()
        if kept := account.converted_images.get(self.digest):
            return kept
        page = _open(attachment, attachment.decode(), policy).page(self.made_from_frame)
        return {_keep(each.data, account): each.data for each in page.slices}[self.digest]


class Piece(NamedTuple):
    """A whole attachment, or one of an image's pages or slices."""

    payload: Payload
    caption: str = ""
    """Tells the model which part of its file this is."""
    is_first_of_animation: bool = False


def payload_of(document: Attachment, policy: AttachmentPolicy, account: Account) -> Payload:
    """Check a document that came as base64. This is slow work."""
    _check_size(document, _least_size(document), _MAX_PARSED_BYTES)
    facts = policy.document_purpose, document.source.mime_type, document.source.title
    return _once(partial(_document, document, policy), document, facts, account)


def pieces_of(image: Attachment, policy: AttachmentPolicy, account: Account) -> list[Piece]:
    """Check, and if need be convert, an image that came as base64. This is slow work."""
    _check_size(image, _least_size(image), policy.max_source_bytes)
    pieces = _once(partial(_image, image, policy, account), image, _limits(policy), account)
    _piece_counts.put(_count_key(image, policy), len(pieces))
    return pieces


def count_pieces(image: Attachment, policy: AttachmentPolicy) -> int:
    """Return how many images this one is sent as, from its headers alone."""
    if image.source.data is None or _least_size(image) > policy.max_source_bytes:
        return 1
    key = _count_key(image, policy)
    count = _piece_counts.get(key)
    if count is None:
        count = 1
        with suppress(UnsupportedContentError):
            count = _open(image, image.decode(), policy).count_pieces()
        _piece_counts.put(key, count)
    return count


def _count_key(image: Attachment, policy: AttachmentPolicy) -> Hashable:
    return hash(image.source.data), _limits(policy)  # a string keeps its hash


def _limits(policy: AttachmentPolicy) -> Hashable:
    sent = policy.max_pixels, policy.max_side, policy.max_image_bytes
    return *sent, policy.max_source_pixels, policy.max_source_bytes


def _once(work: Callable[[], T], attachment: Attachment, facts: Hashable, account: Account) -> T:
    """Remember the result of work that depends only on an attachment's data and these facts."""
    key = _digest((attachment.source.data or "").encode(errors="replace")), facts
    result: T | None = account.payloads.get(key)
    if result is None:
        result = work()
        account.payloads.put(key, result)
    return result


def _open(image: Attachment, data: bytes, policy: AttachmentPolicy) -> ImageFile:
    _check_size(image, len(data), policy.max_source_bytes)
    kind = _SERVICE_FORMATS.get(type_by_signature(data))
    if kind == "png":
        data = without_bad_extras(data)
    if not find_spec("PIL"):
        return ImageFile(data, kind, policy, image.label)
    with importing:
        from .pillow import PillowFile

    return PillowFile(data, kind, policy, image.label)


def _image(image: Attachment, policy: AttachmentPolicy, account: Account) -> list[Piece]:
    original = image.decode()
    pages = _open(image, original, policy).pages()
    pieces = []
    for page_number, page in enumerate(pages, start=1):
        of_file = f"[Page {page_number} of {len(pages)}]" if len(pages) > 1 else ""
        for number, (data, kind) in enumerate(page.slices, start=1):
            digest, frame = (
                (_digest(data), None) if data is original else (_keep(data, account), page.frame)
            )
            payload = Payload(digest, len(data), kind, f"image/{kind}", "user_data", frame)
            caption = f"{of_file} {_slice_caption(page, number)}".strip()
            pieces.append(Piece(payload, caption, page.is_first_of_animation))
    return pieces


def _slice_caption(page: Page, number: int) -> str:
    if len(page.slices) == 1:
        return ""
    whole = "tall image, from the top" if page.is_tall else "wide image, from the left"
    return f"[Slice {number} of {len(page.slices)} of one {whole}. Slices overlap slightly.]"


def _keep(converted: bytes, account: Account) -> str:
    """Keep bytes that would be slow to make again, and return their digest."""
    digest = _digest(converted)
    account.converted_images.put(digest, converted, len(converted))
    return digest


def _document(document: Attachment, policy: AttachmentPolicy) -> Payload:
    data = document.decode()
    extension = _document_extension(data, document)
    is_parsed = extension in PARSED_DOCUMENTS
    _check_size(document, len(data), _MAX_PARSED_BYTES if is_parsed else _MAX_OTHER_BYTES)
    purpose = policy.document_purpose if is_parsed else "user_data"
    return Payload(_digest(data), len(data), extension, DOCUMENTS[extension], purpose)


def _document_extension(data: bytes, document: Attachment) -> str:
    shown = type_by_signature(data)
    for extension, mime_type in DOCUMENTS.items():
        if shown == mime_type:
            return extension
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        for name in zipfile.ZipFile(io.BytesIO(data)).namelist():
            if (folder := name.partition("/")[0]) in _OFFICE_FOLDERS:
                return _OFFICE_FOLDERS[folder]
    suffix = PurePosixPath(document.source.title).suffix[1:].lower()
    for extension, mime_type in DOCUMENTS.items():
        if data and (document.source.mime_type == mime_type or suffix == extension):
            return extension
    raise UnsupportedContentError(
        f"{document.label} is not text, PDF, Word, PowerPoint, Excel, EPUB or MOBI. If it is, give "
        "its mime_type."
    )


def _least_size(attachment: Attachment) -> int:
    """Return a size to check before decoding. It is under 3/4, as base64 may be in lines."""
    return len(attachment.source.data or "") * 7 // 10


def _check_size(attachment: Attachment, size: int, limit: int) -> None:
    if size > limit:
        raise UnsupportedContentError(f"{attachment.label} is over the limit of {limit:,} bytes.")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
