"""Reads an image or a document block as an attachment, or as text."""

import codecs
from typing import Literal

from .._support.forking import importing
from .._wire.json import Json
from ..errors import UnsupportedContentError
from .file_types import file_type, is_text
from .sources import Source, decode_base64, read_source

Sender = Literal["user", "tool"]

IMAGE_TYPES = frozenset({"image", "image_url", "input_image"})
MEDIA_TYPES = IMAGE_TYPES | {"document", "file", "input_file", "text-plain"}

_MAX_URL_CHARACTERS = 8192
_BROUGHT_BY = {"user": "The user attached", "tool": "The tool returned"}
_BLOCK_FIELDS = frozenset(
    {"cache_control", "data", "detail", "extras", "file", "file_data", "file_id", "file_url"}
    | {"filename", "id", "image_url", "index", "media_type", "metadata", "mime_type", "source"}
    | {"source_type", "text", "type", "url"}
)
_DOCUMENT_FIELDS = _BLOCK_FIELDS | {"citations", "context", "title"}


class Attachment:
    """Stands in a request body for an image or a file, until it is uploaded or inlined."""

    # Not a dataclass, which the JSON encoder would serialize instead of asking for its block.
    def __init__(self, kind: Literal["image", "document"], source: Source, label: str) -> None:
        self.kind = kind
        self.source = source
        self.label = label
        self.sender: Sender = "user"
        self.placeholder: str | None = None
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
    mime_type, is_image = file_type(source), holds_image(block, source)
    label = f"messages[{position}], {'image' if is_image else 'document'} {number}"
    if mime_type.startswith(("audio/", "video/")):
        raise UnsupportedContentError(f"{label}: DeepSeek cannot read audio or video.")
    if source.text is not None and not is_image:
        return [_labelled(source.text, source.title, context)]
    if source.url is not None:
        _check_url(source.url, label, is_image=is_image)
    elif source.data is None and source.file_id is None:
        raise UnsupportedContentError(f"{label} has no base64 data, URL or file id.")
    if is_image:
        return [Attachment("image", source, label)]
    if source.data is not None and (block["type"] == "text-plain" or is_text(mime_type)):
        return [_labelled(_decode_text(source, label), source.title, context)]
    document = Attachment("document", source, label)
    return [context, document] if context else [document]


def holds_image(block: Json, source: Source) -> bool:
    return block["type"] in IMAGE_TYPES or file_type(source).startswith("image/")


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


def _decode_text(source: Source, label: str) -> str:
    """Decode as a browser does, but guess nothing: by a BOM, the declared charset, or as UTF-8."""
    with importing:
        import webencodings

    data, declared = _decode(source, label), webencodings.lookup(source.charset)
    if declared and declared.name == "gbk":
        declared = "gb18030"  # browsers read GBK as this superset
    try:
        if data.startswith(codecs.BOM_UTF32_LE):  # it starts with UTF-16's BOM
            raise UnicodeError
        return str(webencodings.decode(data, declared or "utf-8", errors="strict")[0])
    except UnicodeError:
        raise UnsupportedContentError(
            f"{label} cannot be decoded. Text is read as UTF-8, unless it has a BOM or declares a "
            'charset that browsers know, as in mime_type="text/csv; charset=gbk".'
        ) from None


def _labelled(text: str, title: str, context: str) -> str:
    heading = f"[Document: {' '.join(title.split())}]" if title else "[Document]"
    return "\n".join(filter(None, [heading, context, text, "[End of document]"]))
