"""Spots arguments that a model has put under a key which the tool does not have."""

from ..._wire.json import Json, parse_arguments
from .references import alternatives

_WRAPPERS = ("arguments", "input", "parameters", "args")


def stray_key(arguments: Json, schema: Json) -> str | None:
    """Return the key under which the real arguments are. The tool would run on its defaults."""
    keys = [key for key in _WRAPPERS if arguments.get(key) not in (None, "", {}, "{}")]
    if not keys:
        return None
    shapes = list(alternatives(schema, schema))
    declared = {name for shape in shapes for name in shape.get("properties", ())}
    is_open = any(
        shape.get("additionalProperties") or "patternProperties" in shape for shape in shapes
    )
    if is_open or not declared:
        return None
    for key in keys:
        inner = wrapped_object(arguments[key]) or {}
        if key not in declared and (declared & inner.keys() or not declared & arguments.keys()):
            return key
    return None


def wrapped_object(value: object) -> Json | None:
    """Return an object that is given as itself or as JSON text."""
    if isinstance(value, str):
        return parse_arguments(value)
    return value if isinstance(value, dict) else None
