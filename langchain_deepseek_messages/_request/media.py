"""Reads image and document blocks in LangChain's, OpenAI's and Anthropic's spellings."""

import base64
import mimetypes
from functools import cache
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from .._wire.json import Json
from ..errors import UnsupportedContentError

IMAGE_TYPES = frozenset({"image", "image_url", "input_image"})
MEDIA_TYPES = IMAGE_TYPES | {"document", "file", "input_file", "text-plain"}

_MAX_URL_CHARACTERS = 8192
_TEXT_MIME_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "x-sh", "sql")
# A browser on Windows calls a CSV file an Excel one.
_VAGUE_MIME_TYPES = (None, "", "application/octet-stream", "application/vnd.ms-excel")
_BLOCK_FIELDS = frozenset(
    {"cache_control", "data", "detail", "extras", "file", "file_data", "file_id", "file_url"}
    | {"filename", "id", "image_url", "index", "media_type", "metadata", "mime_type", "source"}
    | {"source_type", "text", "type", "url"}
)
_DOCUMENT_FIELDS = _BLOCK_FIELDS | {"citations", "context", "title"}
URL_FIELDS = ("url", "image_url", "file_url", "audio_url", "video_url")
SOURCE_HOLDERS = ("file", "image_url", "source", "input_audio", "audio_url", "video_url")


class Source(NamedTuple):
    """Where an attachment's content is: in exactly one of the first four fields."""

    text: str | None
    data: str | None  # base64
    url: str | None
    file_id: str | None
    mime_type: str
    title: str

    @property
    def size(self) -> int:
        """The number of bytes that the base64 stands for, without decoding it."""
        return len((self.data or "").rstrip("=")) * 3 // 4


class Attachment:
    """Stands in a request body for an image or a file, until it is uploaded or inlined."""

    # Not a dataclass, which the JSON encoder would serialize instead of asking for its block.
    def __init__(self, kind: Literal["image", "document"], source: Source, label: str) -> None:
        self.kind = kind
        self.source = source
        self.label = label
        self.placeholder: str | None = None
        """What to send if it cannot be. Only a tool's has one: the caller's own must raise."""

    def decode(self) -> bytes:
        return _decode(self.source.data or "", self.label)


def is_record(block: Json) -> bool:
    """Tell a tool's own data, such as a directory entry of type "file", from a media block."""
    source = read_source(block)
    if source.data is not None and (source.mime_type or "data" not in block):
        return False
    has_content = source.text is not None or source.data or source.file_id or _is_web(source.url)
    fields = _DOCUMENT_FIELDS if block["type"] in ("document", "text-plain") else _BLOCK_FIELDS
    return not (has_content and block.keys() <= fields)


def placeholder(block: Json) -> str:
    """Describe content that cannot be sent, in words that depend on the block alone."""
    source = read_source(block)
    facts = [
        source.mime_type or block["type"],
        f"{source.size:,} bytes" if source.size else "",
        source.title,
        source.url,
    ]
    described = ", ".join(" ".join(fact[:_MAX_URL_CHARACTERS].split()) for fact in facts if fact)
    return f"[The tool returned content that cannot be shown: {described}]"


def read_media(block: Json, position: int, number: int) -> list[Attachment | str]:
    """Return an image or a file to attach, or a text document as labelled text."""
    source = read_source(block)
    context = f"[Context: {block['context']}]" if block.get("context") else ""
    is_image = holds_image(block, source)
    label = f"messages[{position}], {'image' if is_image else 'document'} {number}"
    if source.mime_type.startswith(("audio/", "video/")):
        raise UnsupportedContentError(f"{label}: DeepSeek cannot read audio or video.")
    if source.text is not None and not is_image:
        return [_labelled(source.text, source.title, context)]
    if source.url is not None:
        _check_url(source.url, label, is_image=is_image)
    elif source.data is None and source.file_id is None:
        raise UnsupportedContentError(f"{label} has no base64 data, URL or file id.")
    if is_image:
        return [Attachment("image", source, label)]
    if source.data is not None and (block["type"] == "text-plain" or _is_text(source, label)):
        return [_labelled(_decode_text(source.data, label), source.title, context)]
    document = Attachment("document", source, label)
    return [context, document] if context else [document]


def holds_image(block: Json, source: Source) -> bool:
    return block["type"] in IMAGE_TYPES or source.mime_type.startswith("image/")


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
    title = _first(fields, "title", "filename") or ""
    mime_type = _first(fields, "mime_type", "media_type", "mimeType")
    located = data or url or ""
    if located[:5].lower() == "data:":
        (mime_type, data), url = _split_data_url(located), None
    if text is None and title and mime_type in _VAGUE_MIME_TYPES:
        mime_type = _portable_types().guess_type(title)[0] or mime_type
    file_id = _first(fields, "id" if form == "id" else "file_id")
    if data is not None:
        url = file_id = None
    mime_type = (mime_type or "").partition(";")[0].strip().lower()
    return Source(text, data, url and url.strip(), None if url else file_id, mime_type, title)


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


def _check_url(url: str, label: str, *, is_image: bool) -> None:
    if not is_image:
        raise UnsupportedContentError(
            f"{label} is a URL, which DeepSeek takes for images only. Pass its bytes as base64."
        )
    if not _is_web(url) or len(url) > _MAX_URL_CHARACTERS:
        raise UnsupportedContentError(
            f"{label} must be base64, or an HTTP(S) URL of up to {_MAX_URL_CHARACTERS} characters."
        )


def _is_web(url: str | None) -> bool:
    return url is not None and url[:8].lower().startswith(("http://", "https://"))


def _is_text(source: Source, label: str) -> bool:
    if source.mime_type not in ("", "application/octet-stream"):
        return source.mime_type.startswith("text/") or source.mime_type.endswith(_TEXT_MIME_ENDINGS)
    # Source files have no MIME type. Every other format that we take starts with one of these.
    start = _decode("".join((source.data or "")[:256].split())[:128], label)
    return not (start.startswith(b"%PDF-") or b"\0" in start)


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


def _labelled(text: str, title: str, context: str) -> str:
    heading = f"[Document: {' '.join(title.split())}]" if title else "[Document]"
    return "\n".join(filter(None, [heading, context, text, "[End of document]"]))
