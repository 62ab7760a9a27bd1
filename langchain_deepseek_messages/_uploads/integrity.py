"""Checks and mends the container of an image, without decoding it."""

import struct
import zlib

_PNG_SIGNATURE_BYTES = 8
_PNG_FRAMING_BYTES = 12  # a chunk's length, type and checksum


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
