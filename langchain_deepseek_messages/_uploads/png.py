"""Drops the optional chunks of a PNG file for which a strict decoder would refuse all of it."""

import re
import struct
import zlib

_SIGNATURE_BYTES = 8
_FRAMING_BYTES = 12  # a chunk's length, type and checksum
_MAX_INFLATED_BYTES = 2**20  # Pillow's limit
# What comes ahead of the compressed data, in the chunks that have any.
_AHEAD_OF_DEFLATE = re.compile(rb"(?:iCCP|zTXt)[^\0]*\0\0|iTXt[^\0]*\0\x01\0[^\0]*\0[^\0]*\0")


def without_bad_extras(png: bytes) -> bytes:
    """Drop each colour profile, comment or the like that is damaged or huge, as browsers do."""
    kept, kept_from, start = [], 0, _SIGNATURE_BYTES
    while start + _FRAMING_BYTES <= len(png):
        length, name = struct.unpack_from(">I4s", png, start)
        end = start + length + _FRAMING_BYTES
        if end > len(png) or name == b"IEND":
            break
        is_optional = name[:1].islower()
        if is_optional and _is_bad(png[start + 4 : end - 4], checksum=png[end - 4 : end]):
            kept.append(png[kept_from:start])
            kept_from = end
        start = end
    return b"".join([*kept, png[kept_from:]]) if kept else png


def _is_bad(chunk: bytes, checksum: bytes) -> bool:
    if zlib.crc32(chunk).to_bytes(4) != checksum:
        return True
    header = _AHEAD_OF_DEFLATE.match(chunk)
    if header is None:
        return False
    try:
        inflated = zlib.decompressobj().decompress(chunk[header.end() :], _MAX_INFLATED_BYTES)
    except zlib.error:  # which decoders pass over
        return False
    return len(inflated) == _MAX_INFLATED_BYTES
