"""Turns the bytes of a text file into text."""

from contextlib import suppress
from typing import NamedTuple

from .._support.forking import importing

# With chardet 7.8, Chinese or Russian UTF-8 with a stray byte scores up to 0.010 as some other
# encoding, and a table of words in a legacy encoding scores from 0.015.
_MIN_CONFIDENCE = 0.012


class Decoded(NamedTuple):
    text: str
    guessed_encoding: str = ""


def decode_text(data: bytes, charset: str) -> Decoded:
    """Decode by a BOM, the declared charset, UTF-8 or chardet's guess, or raise `UnicodeError`."""
    with importing:
        import webencodings

    declared = webencodings.lookup(charset)
    if declared and declared.name == "gbk":
        declared = "gb18030"  # browsers read GBK as this superset
    try:
        text: str = webencodings.decode(data, declared or "utf-8", errors="strict")[0]
    except UnicodeError:
        if declared:
            raise
        return _guess(data)
    if "\0" in text:  # UTF-32, or UTF-16 with no BOM, passes for text with zeros in it
        with suppress(UnicodeError):
            wide = _guess(data)
            if wide.text != text and wide.guessed_encoding.upper().startswith(("UTF-16", "UTF-32")):
                return wide
    return Decoded(text)


def _guess(data: bytes) -> Decoded:
    with importing:
        import chardet

    guess = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        max_bytes=len(data),
        no_match_encoding=None,
    )
    encoding = guess["encoding"]
    if encoding is None or guess["confidence"] < _MIN_CONFIDENCE:
        raise UnicodeError("No encoding fits.")
    return Decoded(data.decode(encoding), encoding)
