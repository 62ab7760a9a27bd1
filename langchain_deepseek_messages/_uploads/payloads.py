"""The exact bytes that stand for an attachment. The same input always gives the same bytes."""

import hashlib
import io
import struct
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import PurePosixPath

from .._account import Account
from .._request.media import Attachment, type_by_signature
from .._support.forking import importing
from ..attachments._policy import MIB, AttachmentPolicy
from ..errors import UnsupportedContentError

_SERVICE_FORMATS = {f"image/{kind}": kind for kind in ("jpeg", "png", "gif", "webp")}

_OFFICE = "application/vnd.openxmlformats-officedocument"
_PARSED_DOCUMENTS = {
    "pdf": "application/pdf",
    "doc": "application/msword",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": f"{_OFFICE}.presentationml.presentation",
}
_DOCUMENTS = _PARSED_DOCUMENTS | {
    "xls": "application/vnd.ms-excel",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "epub": "application/epub+zip",
    "mobi": "application/x-mobipocket-ebook",
}
_DOCUMENT_MARKS = {
    "pdf": (0, b"%PDF-"),
    "epub": (30, b"mimetypeapplication/epub+zip"),
    "mobi": (60, b"BOOKMOBI"),
}
_OFFICE_FOLDERS = {"word": "docx", "ppt": "pptx", "xl": "xlsx"}
_MAX_PARSED_BYTES = 100 * MIB
_MAX_OTHER_BYTES = 32 * MIB

_PNG_SIGNATURE_BYTES = 8
_PNG_FRAMING_BYTES = 12  # a chunk's length, type and checksum


@dataclass(frozen=True, slots=True)
class Payload:
    digest: str
    size: int
    extension: str
    mime_type: str
    purpose: str
    is_converted: bool = False
    lost_frames: bool = False

    def read(self, attachment: Attachment, policy: AttachmentPolicy, account: Account) -> bytes:
        if not self.is_converted:
            return attachment.decode()
        kept = account.converted_images.get(self.digest)
        return kept or _process_image(attachment, policy, account)[1]


def payload_of(attachment: Attachment, policy: AttachmentPolicy, account: Account) -> Payload:
    """Check, and if need be convert, an attachment that came as base64. This is slow work."""
    data = attachment.source.data or ""
    is_image = attachment.kind == "image"
    # Check before decoding. The ratio is under 3/4, since base64 may be wrapped in lines.
    _check_size(attachment, len(data) * 7 // 10, policy.max_source_bytes if is_image else None)
    key = (
        hashlib.sha256(data.encode(errors="replace")).digest(),
        (policy.max_pixels, policy.max_side, policy.max_image_bytes, policy.max_source_pixels)
        if is_image
        else (policy.document_purpose, attachment.source.mime_type, attachment.source.title),
        policy.max_source_bytes,
    )
    payload: Payload | None = account.payloads.get(key)
    if payload is None:
        if is_image:
            payload, _ = _process_image(attachment, policy, account)
        else:
            payload = _document(attachment, policy)
        account.payloads.put(key, payload)
    return payload


def _process_image(
    image: Attachment, policy: AttachmentPolicy, account: Account
) -> tuple[Payload, bytes]:
    data = original = image.decode()
    _check_size(image, len(data), policy.max_source_bytes)
    kind, lost_frames = _SERVICE_FORMATS.get(type_by_signature(data)), False
    if kind == "png":
        data = without_damaged_extras(data)
    if find_spec("PIL"):
        with importing:
            from .pillow import fit

        data, kind, lost_frames = fit(data, kind, policy, image.label)
    elif kind is None:
        raise UnsupportedContentError(
            f"{image.label} is not JPEG, PNG, GIF or WebP. Other formats need the `images` extra."
        )
    elif is_cut(data, kind):
        raise UnsupportedContentError(f"{image.label} is a damaged {kind.upper()} image.")
    digest, converted = _digest(data), data is not original
    if converted:
        account.converted_images.put(digest, data, len(data))
    mime_type = f"image/{kind}"
    return Payload(digest, len(data), kind, mime_type, "user_data", converted, lost_frames), data


def _document(document: Attachment, policy: AttachmentPolicy) -> Payload:
    data = document.decode()
    extension = _document_extension(data, document)
    is_parsed = extension in _PARSED_DOCUMENTS
    _check_size(document, len(data), None if is_parsed else _MAX_OTHER_BYTES)
    purpose = policy.document_purpose if is_parsed else "user_data"
    return Payload(_digest(data), len(data), extension, _DOCUMENTS[extension], purpose)


def _document_extension(data: bytes, document: Attachment) -> str:
    for extension, (offset, mark) in _DOCUMENT_MARKS.items():
        if data.startswith(mark, offset):
            return extension
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        for name in zipfile.ZipFile(io.BytesIO(data)).namelist():
            if (folder := name.partition("/")[0]) in _OFFICE_FOLDERS:
                return _OFFICE_FOLDERS[folder]
    suffix = PurePosixPath(document.source.title).suffix[1:].lower()
    for extension, mime_type in _DOCUMENTS.items():
        if data and (document.source.mime_type == mime_type or suffix == extension):
            return extension
    raise UnsupportedContentError(
        f"{document.label} is not text, PDF, Word, PowerPoint, Excel, EPUB or MOBI. If it is, give "
        "its mime_type."
    )


def _check_size(attachment: Attachment, size: int, limit: int | None) -> None:
    limit = limit or _MAX_PARSED_BYTES
    if size > limit:
        raise UnsupportedContentError(f"{attachment.label} is over the limit of {limit:,} bytes.")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_cut(data: bytes, kind: str) -> bool:
    """Return True if an image plainly lacks its end."""
    if kind == "webp":
        return len(data) < 8 + int.from_bytes(data[4:8], "little")
    return {"png": b"IEND", "jpeg": b"\xff\xd9"}.get(kind, b"") not in data


def without_damaged_extras(png: bytes) -> bytes:
    """Drop the optional chunks, such as a colour profile, whose checksum is wrong.

    Browsers show such an image, but stricter decoders refuse it whole.
    """
    pieces, kept_from, start = [], 0, _PNG_SIGNATURE_BYTES
    while start + _PNG_FRAMING_BYTES <= len(png):
        length, name = struct.unpack_from(">I4s", png, start)
        end = start + length + _PNG_FRAMING_BYTES
        if end > len(png) or name == b"IEND":
            break
        is_optional = name[:1].islower()
        if is_optional and zlib.crc32(png[start + 4 : end - 4]).to_bytes(4) != png[end - 4 : end]:
            pieces.append(png[kept_from:start])
            kept_from = end
        start = end
    return b"".join([*pieces, png[kept_from:]]) if pieces else png
