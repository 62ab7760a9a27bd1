"""Finds a media block's content, in LangChain's, OpenAI's and Anthropic's spellings."""

import base64
import mimetypes
import re
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from .._wire.json import Json

URL_FIELDS = ("url", "image_url", "file_url", "audio_url", "video_url")
SOURCE_HOLDERS = ("file", "image_url", "source", "input_audio", "audio_url", "video_url")

_GENERIC_MIME_TYPES = (
    "",
    "application/octet-stream",
    "binary/octet-stream",  # S3's default
    "application/vnd.ms-excel",  # what a browser on Windows calls a CSV file
)
_CHARSET = re.compile(r"""(?i);\s*charset\s*=\s*["']?([^;"']*)""")


class Source(NamedTuple):
    """An attachment's content, which is in exactly one of the first four fields."""

    text: str | None
    data: str | None  # base64
    url: str | None
    file_id: str | None
    mime_type: str
    is_generic: bool  # no useful type was given, so `mime_type` is at best a guess from the title
    charset: str
    title: str

    @property
    def size(self) -> int:
        """The number of bytes that the base64 stands for, without decoding it."""
        return len((self.data or "").rstrip("=")) * 3 // 4


def read_source(block: Json) -> Source:
    fields = _nested(block, "extras", "metadata") | block
    fields |= _nested(block, *SOURCE_HOLDERS)
    form = fields.get("source_type") or fields.get("type")
    text, data = _first(fields, "text"), _first(fields, "base64", "data", "file_data")
    if form == "text":
        text, data = text or data or _first(fields, "url") or "", None
    elif form == "content":
        text = _content_text(fields.get("content"))
    url = _first(fields, *URL_FIELDS)
    # LangChain moves an older block's `metadata` into `extras`, where only this finds its name.
    title = _first(_nested(fields, "metadata") | fields, "title", "filename") or ""
    label = _first(fields, "mime_type", "media_type", "mimeType") or ""
    located = data or url or ""
    if located[:5].lower() == "data:":
        (label, data), url = _split_data_url(located), None
    file_id = _first(fields, "id" if form == "id" else "file_id")
    if data is not None:
        url = file_id = None
    mime_type, charset = _read_label(label)
    is_generic = mime_type in _GENERIC_MIME_TYPES
    if is_generic and title and text is None:
        mime_type = (_portable_types().guess_type(title)[0] or mime_type).lower()
    url, file_id = url and url.strip(), None if url else file_id
    return Source(text, data, url, file_id, mime_type, is_generic, charset, title)


def decode_base64(data: str) -> bytes:
    # People bring base64 that is wrapped in lines, has lost its padding, or is the URL-safe kind.
    compact = "".join(data.split()).rstrip("=")
    return base64.b64decode(compact + "=" * (-len(compact) % 4), b"-_", validate=True)


def _read_label(label: str) -> tuple[str, str]:
    """Return the type and the charset in a label such as `text/csv; charset=gbk`."""
    charset = _CHARSET.search(label)
    return label.partition(";")[0].strip().lower(), charset[1] if charset else ""


@cache
def _portable_types() -> mimetypes.MimeTypes:
    """Return Python's own table, since the machine's would make a request depend on the worker."""
    return mimetypes.MimeTypes()


def _nested(block: Json, *names: str) -> Json:
    holders = [block[name] for name in names if isinstance(block.get(name), dict)]
    return {key: value for holder in holders for key, value in holder.items()}


def _first(fields: dict[str, Any], *names: str) -> str | None:
    return next((value for name in names if isinstance(value := fields.get(name), str)), None)


def _content_text(content: object) -> str | None:
    """Return the text of Anthropic's "content" source, unless it has more than text."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    texts = [_first(item, "text") if isinstance(item, dict) else None for item in content]
    return None if None in texts else "\n\n".join(filter(None, texts))


def _split_data_url(url: str) -> tuple[str, str]:
    header, _, payload = url.partition(",")
    if not header.lower().endswith(";base64"):
        payload = base64.b64encode(unquote_to_bytes(payload.encode(errors="replace"))).decode()
    return header[5:], payload
