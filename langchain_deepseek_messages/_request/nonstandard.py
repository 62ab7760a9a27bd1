"""Gets odd blocks past LangChain, which converts blocks before the model reads them."""

from typing import Any

from langchain_core.messages import BaseMessage, is_data_content_block

from .._wire.json import Json

_WRAPPED_MESSAGES = frozenset({"human", "tool", "function", "ToolMessageChunk"})
_CONVERTED_TYPES = frozenset({"audio", "file", "image", "input_audio"})
_OPENAI_FIELDS = frozenset({"data", "file_data", "file_id", "filename", "format"})
_SOURCE_FIELDS = {"base64": "data", "id": "id", "text": "text", "url": "url"}


def wrap_nonstandard_blocks(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Hide malformed blocks from LangChain, which converts blocks before us and could raise."""
    return [
        _wrapped(message)
        if type(message.content) is list and message.type in _WRAPPED_MESSAGES
        else message
        for message in messages
    ]


def _wrapped(message: BaseMessage) -> BaseMessage:
    if not any(map(_is_odd, message.content)):
        return message
    # LangChain leaves this wrapper alone, and our reader takes it off.
    content = [
        {"type": "non_standard", "value": block} if _is_odd(block) else block
        for block in message.content
    ]
    return message.model_copy(update={"content": content})


def _is_odd(block: Any) -> bool:
    """Return True if a block only looks like media. Real media is left for traces to show."""
    if not isinstance(block, dict):
        return False
    kind = block.get("type", "")
    if not isinstance(kind, str):
        return True
    if kind not in _CONVERTED_TYPES:
        return False
    if isinstance(block.get(kind), dict):
        return not _is_regular_openai(block, block[kind])
    if "source_type" in block and not _is_regular_v0(block):
        return True
    return kind == "image" and is_data_content_block(block) and not _is_traceable_image(block)


def _is_regular_openai(block: Json, fields: Json) -> bool:
    return len(block) == 2 and fields.keys() <= _OPENAI_FIELDS and all(fields.values())


def _is_regular_v0(block: Json) -> bool:
    field = _SOURCE_FIELDS.get(str(block["source_type"]))
    has_v1_source = "base64" in block or "file_id" in block
    return field is not None and bool(block.get(field)) and not has_v1_source


def _is_traceable_image(block: Json) -> bool:
    if not isinstance(block.get("extras", {}), dict):
        return False
    if "url" in block or "file_id" in block or block.get("source_type") == "id":
        return True
    return "mime_type" in block and ("base64" in block or block.get("source_type") == "base64")
