"""JSON as the service reads and writes it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]

# DeepSeek's parser stops at 128 levels, and arguments must fit inside a later request.
MAX_ARGUMENT_DEPTH = 100


def option_of(body: Json, name: str, key: str) -> object:
    """Return a key of one of a body's objects, or None if that is missing or is no object."""
    return body[name].get(key) if isinstance(body.get(name), Mapping) else None


def parse_arguments(text: str) -> Json | None:
    """Return a tool call's arguments, or None unless they are a strict JSON object."""
    try:
        value = from_json(text.encode(), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) and _is_sendable(value) else None


def wrapped_object(value: object) -> Json | None:
    """Return an object that is given as itself or as JSON text."""
    if isinstance(value, str):
        return parse_arguments(value)
    return value if isinstance(value, dict) else None


def _is_sendable(value: Json) -> bool:
    """Refuse what is nested too deep, and numbers such as 1e999 that parse as infinity."""
    level: list[Any] = [value]
    for _ in range(MAX_ARGUMENT_DEPTH):
        children = [
            child for node in level for child in (node.values() if type(node) is dict else node)
        ]
        if math.inf in children or -math.inf in children:
            return False
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return True
    return False


def encode(
    value: object,
    fallback: Callable[[Any], object] = str,
    on_surrogates: Callable[[], None] = lambda: None,
) -> bytes:
    """Serialize compactly. Half a surrogate pair, which UTF-8 cannot hold, is replaced."""
    try:
        return to_json(value, inf_nan_mode="null", fallback=fallback)
    except ValueError:
        mended = to_json(mend_surrogates(value), inf_nan_mode="null", fallback=fallback)
    on_surrogates()
    return mended


def mend_surrogates(value: Any) -> Any:
    """Copy a JSON value, joining the halves of surrogate pairs and replacing lone ones."""
    if isinstance(value, str) and not value.isascii():  # which spares megabytes of base64
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {mend_surrogates(key): mend_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mend_surrogates(item) for item in value]
    if isinstance(value, tuple):
        return tuple(mend_surrogates(item) for item in value)
    return value
