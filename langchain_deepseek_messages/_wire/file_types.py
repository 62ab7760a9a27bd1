"""Tells what a file is. Labels come from browsers and file names, so its bytes count for more."""

import mimetypes
import re
from functools import cache

_OFFICE = "application/vnd.openxmlformats-officedocument"
PARSED_DOCUMENTS = {
    "pdf": "application/pdf",
    "doc": "application/msword",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": f"{_OFFICE}.presentationml.presentation",
}
DOCUMENTS = PARSED_DOCUMENTS | {
    "xls": "application/vnd.ms-excel",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "epub": "application/epub+zip",
    "mobi": "application/x-mobipocket-ebook",
}
"""The types of document that the service takes, by extension."""

GENERIC_TYPES = (
    "",
    "application/octet-stream",
    "binary/octet-stream",  # S3's default
    "application/vnd.ms-excel",  # what a browser on Windows calls a CSV file
)

ZIP = "application/zip"

_SIGNATURES = {
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/avif": rb"\0...ftypavi[fs]",
    "image/heif": rb"\0...ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "image/jp2": rb"\0\0\0\x0cjP  ",
    DOCUMENTS["pdf"]: rb"(?:\xef\xbb\xbf)?\s*%PDF-",
    DOCUMENTS["epub"]: rb".{30}mimetypeapplication/epub\+zip",
    DOCUMENTS["mobi"]: rb".{60}BOOKMOBI",
    ZIP: rb"PK\x03\x04",  # Office files too
    "application/x-ole-storage": rb"\xd0\xcf\x11\xe0",  # older Office files
    "text/plain": rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff",  # UTF-16 and UTF-32
}
# These can start like text, as SVG and RTF in a .doc file do, but are not read as text.
_NEVER_TEXT = ("image/", DOCUMENTS["pdf"], DOCUMENTS["doc"])
_TEXT_ENDINGS = ("csv", "json", "xml", "yaml", "toml", "javascript", "x-sh", "sql")


def file_type(start: bytes, label: str, *, is_declared: bool) -> str:
    """Return a file's MIME type, from its first bytes and a label that is declared or guessed."""
    # Binary formats soon have a zero byte.
    is_plain = bool(start) and b"\0" not in start and not label.startswith(_NEVER_TEXT)
    if is_plain and is_declared and is_text(label) and _is_utf8(start):
        return label  # even if it starts with "GIF89a"
    return type_by_signature(start) or ("text/plain" if is_plain else label)


def type_by_signature(data: bytes) -> str:
    for mime_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return mime_type
    return ""


def type_by_name(name: str) -> str:
    return (_portable_types().guess_type(name)[0] or "").lower()


def is_text(mime_type: str) -> bool:
    return mime_type.startswith("text/") or mime_type.endswith(_TEXT_ENDINGS)


def _is_utf8(start: bytes) -> bool:
    return "\ufffd" not in start.decode(errors="replace")[:-1]  # the last character may be cut


@cache
def _portable_types() -> mimetypes.MimeTypes:
    """Return Python's own table, since the machine's would make a request depend on the worker."""
    return mimetypes.MimeTypes()
