"""Tells what a file is: by its label or, where that is generic, by its first bytes."""

import re

from .sources import Source, decode_base64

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
    "application/pdf": rb"%PDF-",
    "application/zip": rb"PK\x03\x04",  # Office files and EPUB too
    "application/x-ole-storage": rb"\xd0\xcf\x11\xe0",  # older Office files
    "text/plain": rb"\xff\xfe|\xfe\xff",  # UTF-16
}
# These can start like text, as SVG and RTF in a .doc file do, but are not read as text.
_NEVER_TEXT = ("image/", "audio/", "video/", "application/pdf", "application/msword")
_TEXT_ENDINGS = ("csv", "json", "xml", "yaml", "toml", "javascript", "x-sh", "sql")


def file_type(source: Source) -> str:
    """Return the declared MIME type or, if that is generic, the one that the bytes show."""
    if not source.is_generic or source.data is None:
        return source.mime_type
    start = _first_bytes(source.data)
    # Source files have no MIME type, and binary formats soon have a zero byte.
    is_plain = b"\0" not in start and not source.mime_type.startswith(_NEVER_TEXT)
    return type_by_signature(start) or ("text/plain" if is_plain else source.mime_type)


def type_by_signature(data: bytes) -> str:
    matching = (kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
    return next(matching, "")


def is_text(mime_type: str) -> bool:
    return mime_type.startswith("text/") or mime_type.endswith(_TEXT_ENDINGS)


def _first_bytes(data: str) -> bytes:
    try:
        return decode_base64("".join(data[:256].split())[:128])
    except ValueError:
        return b""  # it is reported when the whole is decoded
