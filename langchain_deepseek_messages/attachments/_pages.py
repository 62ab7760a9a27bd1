"""Counts the pages of a document. DeepSeek bills for them, and does not say how many it found."""

import io
import logging
import math
import re
import zipfile
from contextlib import suppress
from typing import NamedTuple

from .._support.forking import importing
from .._wire.file_types import DOCUMENTS, ZIP, type_by_signature

_MAX_PAGES = 1000  # DeepSeek refuses a longer document
_TEXT_BYTES_PER_PAGE = 2000
_FILE_BYTES_PER_PAGE = 20_000
_MAX_XML_BYTES = 64 * 2**20
_WORD_TEXT = "word/document.xml"


class Pages(NamedTuple):
    number: int
    is_exact: bool = False
    """Whether these pages were counted, and hold all of the text."""


def count_pages(data: bytes) -> Pages:
    """Count a PDF's pages, and estimate those of any other file. This is slow work."""
    number, is_exact, kind = 0, False, type_by_signature(data)
    with suppress(Exception):  # whatever a damaged or encrypted file makes its reader raise
        if kind == ZIP:
            number = _office_pages(data)
        elif kind in (DOCUMENTS["pdf"], ""):  # a PDF may start with anything
            number, is_exact = _pdf_pages(data), True
        elif kind.startswith("image/"):
            number = 1
    if not number:
        number, is_exact = math.ceil(len(data) / _FILE_BYTES_PER_PAGE), False
    return Pages(min(number, _MAX_PAGES), is_exact)


def _pdf_pages(data: bytes) -> int:
    with importing:
        from pypdf import PdfReader

    if not (pypdf_logger := logging.getLogger("pypdf")).hasHandlers():
        pypdf_logger.addHandler(logging.NullHandler())  # or each flaw of a file goes to stderr
    return len(PdfReader(io.BytesIO(data)).pages)


def _office_pages(data: bytes) -> int:
    """Count slides, or measure the text: a Word file has no pages until it is laid out."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if _WORD_TEXT not in names:
            return sum(name.startswith("ppt/slides/slide") for name in names)
        with archive.open(_WORD_TEXT) as file:
            text = re.sub(rb"<[^<>]*>", b"", file.read(_MAX_XML_BYTES))
    return math.ceil(len(text) / _TEXT_BYTES_PER_PAGE)
