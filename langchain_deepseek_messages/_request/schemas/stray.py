"""Spots arguments that a model has put under a key which the tool does not have."""

from collections.abc import Mapping

from ..._wire.json import Json, parse_arguments
from .references import alternatives

CALL_KEYS = ("arguments", "input", "parameters", "args")
_EMPTY: tuple[object, ...] = (None, "", {}, "{}")

Spellings = Mapping[str, set[str]]
"""For a property, the keys that can stand for it."""


def stray_key(arguments: Json, schema: Json, name: str) -> str | None:
    """Return the key that wraps the real arguments, if any. A tool would silently ignore them."""
    return stray_key_among(arguments, list(alternatives(schema, schema)), name, {})


def stray_key_among(value: Json, shapes: list[Json], name: str, spellings: Spellings) -> str | None:
    """Return the key that wraps an object's real fields, given the schemas that it may match."""
    suspects = [key for key in (*CALL_KEYS, "properties", name) if key and key in value]
    if not suspects or any(map(_describes_other_keys, shapes)):
        return None
    shown = {field for shape in shapes for field in shape.get("properties", ())}
    if not shown:
        return None
    declared = shown.union(
        *(spellings.get(field, ()) for field in shown),
        *(shape.get("required", ()) for shape in shapes),
    )
    is_open = any(shape.get("additionalProperties") for shape in shapes)
    for key in suspects:
        if key not in declared and (
            _is_whole_call(value, key, name) or _hides_fields(value, key, declared, is_open=is_open)
        ):
            return key
    return None


def _describes_other_keys(shape: Json) -> bool:
    others = shape.get("additionalProperties")
    return "patternProperties" in shape or (isinstance(others, dict) and bool(others))


def _is_whole_call(value: Json, key: str, name: str) -> bool:
    """Return True for `{"name": ..., "arguments": ...}`, whose name would pass for a field."""
    return bool(name) and key in CALL_KEYS and value == {"name": name, key: value[key]}


def _hides_fields(value: Json, key: str, declared: set[str], *, is_open: bool) -> bool:
    if value[key] in _EMPTY:
        return False
    inside = declared.intersection(wrapped_object(value[key]) or ())
    outside = declared.intersection(value)
    if is_open:  # any key is allowed, so only a bare wrapper is suspect
        return bool(inside) and len(value) == 1
    return not outside or bool(inside if key in CALL_KEYS else inside - outside)


def wrapped_object(value: object) -> Json | None:
    """Return an object that is given as itself or as JSON text."""
    if isinstance(value, str):
        return parse_arguments(value)
    return value if isinstance(value, dict) else None
