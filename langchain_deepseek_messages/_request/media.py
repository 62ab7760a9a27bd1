"""Reads an image or a document block as an attachment, or as text.

`read_source` finds the content in LangChain's, OpenAI's or Anthropic's spelling. `read_media` then
decides how it is sent.
"""

import base64
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from .._wire.file_types import DOCUMENTS, GENERIC_TYPES, file_type, is_text, type_by_name
from .._wire.json import Json
from ..errors import UnsupportedContentError
from .charsets import Decoded, decode_text

URL_FIELDS = ("url", "image_url", "file_url", "audio_url", "video_url")
SOURCE_HOLDERS = ("file", "image_url", "source", "input_audio", "audio_url", "video_url")

_CHARSET = re.compile(r"""(?i);\s*charset\s*=\s*["']?([^;"']*)""")

Sender = Literal["user", "tool"]

IMAGE_TYPES = frozenset({"image", "image_url", "input_image"})
# A video block may hold text, since browsers label TypeScript `video/mp2t`.
MEDIA_TYPES = IMAGE_TYPES | {"document", "file", "input_file", "text-plain", "video"}

_MAX_URL_CHARACTERS = 8192
_MAX_NAME_CHARACTERS = 255
_NO_RECORDINGS = "DeepSeek cannot read audio or video."
_BROUGHT_BY = {"user": "The user attached", "tool": "The tool returned"}
_BLOCK_FIELDS = frozenset(
    {"cache_control", "data", "detail", "extras", "file", "file_data", "file_id", "file_url"}
    | {"filename", "id", "image_url", "index", "media_type", "metadata", "mime_type", "source"}
    | {"source_type", "text", "type", "url"}
)
_DOCUMENT_FIELDS = _BLOCK_FIELDS | {"citations", "context", "title"}

_HOLDERS = frozenset({"extras", "metadata", *SOURCE_HOLDERS})
_BOOKKEEPING = frozenset({"cache_control", "detail", "index", "source_type", "type"})
_ENCODING_FIELDS = frozenset({"base64", "file_data", "media_type", "mimeType", "mime_type"})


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
    is_generic = mime_type in GENERIC_TYPES
    if is_generic and title and text is None:
        mime_type = type_by_name(title) or mime_type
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


def _real_type(source: Source) -> str:
    if source.data is None:
        return source.mime_type
    start = _first_bytes(source.data)
    if start.startswith(rb"{\rtf") and type_by_name(source.title) == DOCUMENTS["doc"]:
        return DOCUMENTS["doc"]  # which the service parses, so the model reads no markup
    return file_type(start, source.mime_type, is_declared=not source.is_generic)


def _first_bytes(data: str) -> bytes:
    try:
        return decode_base64("".join(data[:256].split())[:128])
    except ValueError:
        return b""  # it is reported when the whole is decoded


@dataclass(eq=False, repr=False)
class Attachment:
    """Stands in a request body for an image or a file, until it is uploaded or inlined."""

    kind: Literal["image", "document"]
    source: Source
    label: str
    sender: Sender = "user"
    is_newest: bool = False
    """Whether it is in the newest user message. All others give way to it under a limit."""
    placeholder: str | None = None
    """The text to send if the file cannot be sent. None means that the call raises instead."""

    def decode(self) -> bytes:
        return _decode(self.source, self.label)


def is_record(block: Json) -> bool:
    """Return True for a tool's own data, such as a directory entry, that looks like media."""
    source = read_source(block)
    if source.data is not None and (source.mime_type or "data" not in block):
        return False
    has_content = source.text is not None or source.data or source.file_id or _is_web(source.url)
    fields = _DOCUMENT_FIELDS if block["type"] in ("document", "text-plain") else _BLOCK_FIELDS
    return not (has_content and block.keys() <= fields)


def placeholder(block: Json, sender: Sender) -> str:
    """Describe content that cannot be sent, in words that depend on the block alone."""
    source = read_source(block)
    facts = [
        source.mime_type or str(block.get("type", "unknown")),
        f"{source.size:,} bytes" if source.size else "",
        source.title,
        source.url,
    ]
    described = ", ".join(" ".join(fact[:_MAX_URL_CHARACTERS].split()) for fact in facts if fact)
    return f"[{_BROUGHT_BY[sender]} content that cannot be shown: {described}]"


def read_media(block: Json, position: int, number: int) -> list[Attachment | str]:
    """Return an image or a file to attach, or a text document as labelled text."""
    source = read_source(block)
    context = f"[Context: {block['context']}]" if block.get("context") else ""
    mime_type, is_image = _real_type(source), _holds_image(block, source)
    label = _label(f"messages[{position}], {'image' if is_image else 'document'} {number}", source)
    if not is_image and source.text is not None and block["type"] != "video":
        return [_labelled(Decoded(source.text), source.title, context)]
    is_text_file = block["type"] == "text-plain" or is_text(mime_type)
    if not is_image and is_text_file and source.data is not None:
        return [_labelled(_decode_text(source, label), source.title, context)]
    if block["type"] == "video" or mime_type.startswith(("audio/", "video/")):
        raise UnsupportedContentError(f"{label}: {_NO_RECORDINGS}")
    if source.url is not None:
        _check_url(source.url, label, is_image=is_image)
    elif source.data is None and source.file_id is None:
        raise UnsupportedContentError(f"{label} has no base64 data, URL or file id.")
    if is_image:
        return [Attachment("image", source, label)]
    document = Attachment("document", source, label)
    return [context, document] if context else [document]


def unsupported_recording(block: Json, position: int) -> UnsupportedContentError:
    label = _label(f"messages[{position}], a block of type {block['type']!r}", read_source(block))
    return UnsupportedContentError(f"{label}: {_NO_RECORDINGS}")


def _label(place: str, source: Source) -> str:
    """Return what errors and warnings call a file. It is unique within a request."""
    name = " ".join(source.title[:_MAX_NAME_CHARACTERS].split())
    return f"{place} ({name!r})" if name else place


def _holds_image(block: Json, source: Source) -> bool:
    return block["type"] in IMAGE_TYPES or _real_type(source).startswith("image/")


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


def _decode(source: Source, label: str) -> bytes:
    try:
        return decode_base64(source.data or "")
    except ValueError:
        raise UnsupportedContentError(f"{label} is not valid base64.") from None


def _decode_text(source: Source, label: str) -> Decoded:
    try:
        return decode_text(_decode(source, label), source.charset)
    except UnicodeError:
        if source.mime_type.startswith(("audio/", "video/")):
            raise UnsupportedContentError(f"{label}: {_NO_RECORDINGS}") from None
        raise UnsupportedContentError(
            f"{label} cannot be decoded: it is damaged, is not text, or has an encoding that "
            "cannot be told. Save it as UTF-8, or declare a charset that browsers know, as in "
            'mime_type="text/csv; charset=gbk".'
        ) from None


def _labelled(document: Decoded, title: str, context: str) -> str:
    name = f"Document: {' '.join(title.split())}" if title else "Document"
    guess = f" (encoding guessed: {document.guessed_encoding})" if document.guessed_encoding else ""
    lines = [f"[{name}{guess}]", context, document.text, "[End of document]"]
    return "\n".join(filter(None, lines))


def leftover_fields(block: Json, *, is_replaced: bool) -> Json:
    """Return the fields of a media block that the model would not see, such as a caption."""
    used = _used_values(block, is_replaced=is_replaced)
    leftovers = {}
    for name, value in _unused(block, used, is_metadata=False).items():
        if name not in _HOLDERS or not isinstance(value, dict):
            leftovers[name] = value
        elif rest := _unused(value, used, is_metadata=name == "metadata"):
            leftovers[name] = rest
    return leftovers


def _used_values(block: Json, *, is_replaced: bool) -> Json:
    """Return the values that the media, or its placeholder, already shows, by field name."""
    source = read_source(block)
    is_document = not (is_replaced or _holds_image(block, source))
    used: Json = {}
    if is_replaced or is_document:
        used |= {"title": source.title, "filename": source.title}
    if is_document:
        used["context"] = block.get("context")
    if is_document and source.text is not None:
        used |= dict.fromkeys(("text", "data", "url"), source.text)
        if isinstance(block.get("source"), dict) and block["source"].get("type") == "content":
            used["content"] = block["source"].get("content")
        if source.data is not None and source.mime_type:  # base64, which is no use as text
            used["data"] = source.data
        return used
    used |= {"data": source.data, **dict.fromkeys(URL_FIELDS, source.url)}
    return used if is_replaced else used | {"file_id": source.file_id, "id": source.file_id}


def _unused(fields: Json, used: Json, *, is_metadata: bool) -> Json:
    return {
        name: value
        for name, value in fields.items()
        if value is not None
        and not (name in used and value == used[name])
        and not _is_encoding(name, value)
        and (is_metadata or not _is_bookkeeping(name, value))
    }


def _is_encoding(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    is_data_url = name in ("data", *URL_FIELDS) and value[:5].lower() == "data:"
    return is_data_url or name in _ENCODING_FIELDS


def _is_bookkeeping(name: str, value: object) -> bool:
    match name, value:
        case "id", str(block_id):
            return block_id.startswith("lc_")
        case "citations", {"enabled": _}:
            return True
    return name in _BOOKKEEPING
