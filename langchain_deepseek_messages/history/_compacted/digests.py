"""Short names for messages, which follow from what they say.

Stored records name messages so, since a caller may give them new ids on every turn. Users keep
those records, so none of these functions may ever return something else.
"""

import base64
import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from zlib import crc32

from langchain_core.messages import BaseMessage

_to_json = json.JSONEncoder(default=str, skipkeys=True).encode


def digest(message: BaseMessage) -> str:
    """Name a message in version 3. Every turn does so for the whole thread, so this is cheap."""
    content = message.content
    text = content if isinstance(content, str) else _to_json(list(map(_values, content)))
    # `getattr` is slow to find that a pydantic model has no such field.
    for call in vars(message).get("tool_calls") or ():
        text += f"\n{call['name']}{_to_json(_sorted(call['args']))}"
    checksum = crc32(text.encode(errors="surrogatepass"), crc32(message.type.encode()))
    return f"{checksum:08x}"


def _values(block: Any) -> Any:
    """Return a block's values without their keys, and the SHA-256 of its data for the data.

    deepagents can move an attachment to a file, and then leaves that hash under a key of its own.
    The message still says the same.
    """
    if not isinstance(block, dict):
        return block
    if isinstance(data := block.get("base64"), str):
        with suppress(ValueError):
            block = block | {"base64": hashlib.sha256(base64.b64decode(data)).hexdigest()}
    return sorted(_to_json(_sorted(value)) for value in block.values())


def digest_in_version_2(message: BaseMessage) -> str:
    return _hash([_sorted(_said(message))])[:8]


def content_hash(messages: Iterable[BaseMessage]) -> str:
    """Name messages in version 1, and wherever they have no id."""
    return _hash(map(_said, messages))


def _said(message: BaseMessage) -> list[Any]:
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
    return [message.type, message.content, calls]


def _sorted(value: Any) -> Any:
    """Put keys in order, since a store such as PostgreSQL's `jsonb` does not keep theirs."""
    if isinstance(value, dict):
        return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _hash(values: Iterable[Any]) -> str:
    return hashlib.sha256("".join(map(_to_json, values)).encode()).hexdigest()
