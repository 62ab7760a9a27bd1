"""Reads image and document blocks in LangChain's, OpenAI's and Anthropic's spellings."""

import base64
import mimetypes
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from .._json import Json
from ..errors import UnsupportedContentError

IMAGE_TYPES = frozenset({"image", "image_url", "input_image"})
MEDIA_TYPES = IMAGE_TYPES | {"document", "file", "input_file", "text-plain"}

_MAX_URL_CHARACTERS = 8192
_TEXT_MIME_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "x-sh", "sql")


class Source(NamedTuple):
    """Where an attachment's content is: in exactly one of the first four fields."""

    text: str | None
    data: str | None  # base64
    url: str | None
    file_id: str | None
    mime_type: str
    title: str


class Attachment:
    """Stands in a request body for an image or a file, until it is uploaded or inlined."""

    # Not a dataclass, which the JSON encoder would serialize instead of asking for its block.
    def __init__(self, kind: Literal["image", "document"], source: Source, label: str) -> None:
        self.kind = kind
        self.source = source
        self.label = label

    def decode(self) -> bytes:
        return _decode(self.source.data or "", self.label)


def read_media(block: Json, position: int, number: int) -> Attachment | str:
    """Return an image or a file to attach, or a text document as labelled text."""
    source = _read_source(block)
    is_image = block["type"] in IMAGE_TYPES or source.mime_type.startswith("image/")
    label = f"messages[{position}], {'image' if is_image else 'document'} {number}"
    if source.mime_type.startswith(("audio/", "video/")):
        raise UnsupportedContentError(f"{label}: DeepSeek cannot read audio or video.")
    if source.text is not None and not is_image:
        return _labelled(source.text, source.title, block.get("context"))
    if source.url is not None:
        _check_url(source.url, label, is_image=is_image)
    elif source.data is None and source.file_id is None:
        raise UnsupportedContentError(f"{label} has no base64 data, URL or file id.")
    if is_image:
        return Attachment("image", source, label)
    if source.data is not None and (block["type"] == "text-plain" or _is_text(source.mime_type)):
        return _labelled(_decode_text(source.data, label), source.title, block.get("context"))
    return Attachment("document", source, label)


def _read_source(block: Json) -> Source:
    fields: dict[str, Any] = dict(block)
    for name in ("extras", "metadata", "file", "image_url", "source"):
        if isinstance(nested := block.get(name), dict):
            fields |= nested
    form = fields.get("source_type") or fields["type"]
    text, data = _first(fields, "text"), _first(fields, "base64", "data", "file_data")
    if form == "text":
        text, data = text or data or _first(fields, "url") or "", None
    elif form == "content":
        text = _content_text(fields.get("content"))
    url = _first(fields, "url", "image_url", "file_url")
    title = _first(fields, "title", "filename") or ""
    mime_type = _first(fields, "mime_type", "media_type")
    if (located := data or url or "")[:5].lower() == "data:":
        (mime_type, data), url = _split_data_url(located), None
    if mime_type in (None, "", "application/octet-stream"):
        mime_type = mimetypes.guess_type(title)[0] if title else None
    file_id = _first(fields, "id" if form == "id" else "file_id")
    if data is not None:
        url = file_id = None
    mime_type = (mime_type or "").partition(";")[0].strip().lower()
    return Source(text, data, url and url.strip(), None if url else file_id, mime_type, title)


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
        payload = base64.b64encode(unquote_to_bytes(payload)).decode()
    return header[5:], payload


def _check_url(url: str, label: str, *, is_image: bool) -> None:
    if not is_image:
        raise UnsupportedContentError(
            f"{label} is a URL, which DeepSeek takes for images only. Pass its bytes as base64."
        )
    if not url[:8].lower().startswith(("http://", "https://")) or len(url) > _MAX_URL_CHARACTERS:
        raise UnsupportedContentError(
            f"{label} must be base64, or an HTTP(S) URL of up to {_MAX_URL_CHARACTERS} characters."
        )


def _is_text(mime_type: str) -> bool:
    return mime_type.startswith("text/") or mime_type.endswith(_TEXT_MIME_ENDINGS)


def _decode(data: str, label: str) -> bytes:
    # People bring base64 that is wrapped in lines, has lost its padding, or is the URL-safe kind.
    compact = "".join(data.split()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), b"-_", validate=True)
    except ValueError:
        raise UnsupportedContentError(f"{label} is not valid base64.") from None


def _decode_text(data: str, label: str) -> str:
    try:
        return _decode(data, label).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UnsupportedContentError(f"{label} is not UTF-8. Pass it as text instead.") from None


def _labelled(text: str, title: str, context: object) -> str:
    heading = f"[Document: {' '.join(title.split())}]" if title else "[Document]"
    lines = [heading, f"[Context: {context}]" if context else "", text, "[End of document]"]
    return "\n".join(filter(None, lines))
