"""Finds the fields that a tool has put beside its media, such as a caption, so none is lost."""

from .._wire.json import Json
from .media import holds_image
from .sources import SOURCE_HOLDERS, URL_FIELDS, read_source

_HOLDERS = frozenset({"extras", "metadata", *SOURCE_HOLDERS})
_BOOKKEEPING = frozenset({"cache_control", "detail", "index", "source_type", "type"})
_ENCODING_FIELDS = frozenset({"base64", "file_data", "media_type", "mimeType", "mime_type"})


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
    is_document = not (is_replaced or holds_image(block, source))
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
