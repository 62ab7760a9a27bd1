"""Makes a tool's JSON Schema one that the service accepts, on a copy."""

import re
from typing import Any
from urllib.parse import unquote

from .._wire.json import Json

# Keywords whose value is a schema or a list of schemas, and those that map names to schemas.
_SUBSCHEMAS = frozenset(
    {"additionalProperties", "allOf", "anyOf", "contains", "else", "if"}
    | {"items", "not", "oneOf", "prefixItems", "propertyNames", "then"}
)
_NAMED_SUBSCHEMAS = frozenset({"$defs", "definitions", "patternProperties", "properties"})
_MAY_BE_NULL = frozenset({"const", "default"})
_ESCAPE = re.compile(r"\\(?:(0)(?![0-7])|.)")


def describes_object(schema: Json) -> bool:
    kinds = schema.get("type") or "object"
    return "object" in [str(kind).lower() for kind in _as_list(kinds)]


def takes_only_objects(schema: Json) -> bool:
    """Unlike `describes_object`, look at what a root with no type says in other ways."""
    root = resolve_reference(schema, str(schema.get("$ref"))) or schema
    branches = [root, *(root.get("anyOf") or ()), *(root.get("oneOf") or ())]
    return all(
        describes_object(branch) and branch.keys().isdisjoint(("const", "enum", "items"))
        for branch in branches
        if isinstance(branch, dict)
    )


def repair_schema(schema: Json) -> Json:
    repaired: Json = _repair(schema, schema)
    repaired["type"] = "object"
    repaired.setdefault("properties", {})
    return repaired


def resolve_reference(root: Json, reference: str) -> Any:
    """Return what a local `$ref` points to, or None."""
    base, *steps = reference.split("/")
    target: Any = root if base == "#" else None
    for step in steps:
        name = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(name) if isinstance(target, dict) else None
    return target


def _repair(schema: Any, root: Json) -> Any:
    if isinstance(schema, list):
        return [_repair(item, root) for item in schema]
    if not isinstance(schema, dict):
        return {} if schema is None else schema
    return {
        keyword: _repair_value(keyword, value, root)
        for keyword, value in _modernized(schema).items()
        if _is_usable(keyword, value, root)
    }


def _modernized(schema: Json) -> Json:
    """The service reads draft 2020-12, and pydantic 1 and OpenAPI 3.0 write older ones."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = (
            schema["items"],
            schema.pop("additionalItems", None),
        )
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(exclusive), bool):
            schema[exclusive] = schema.pop(bound, None) if schema[exclusive] else None
    return schema


def _is_usable(keyword: str, value: Any, root: Json) -> bool:
    if keyword == "required":
        return isinstance(value, list | tuple)
    if keyword == "$schema":  # it may name an older draft than the one that we send
        return False
    if keyword == "$ref":
        return isinstance(value, str) and resolve_reference(root, value) is not None
    return value is not None or keyword in _MAY_BE_NULL


def _repair_value(keyword: str, value: Any, root: Json) -> Any:
    if keyword in _SUBSCHEMAS:
        return _repair(value, root)
    if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
        return {name: _repair(item, root) for name, item in value.items()}
    if keyword == "required":
        return list(dict.fromkeys(map(str, value)))
    if keyword == "type":  # Gemini's schemas say "STRING"
        return (
            [str(kind).lower() for kind in value] if isinstance(value, list) else str(value).lower()
        )
    if keyword == "pattern" and isinstance(value, str):  # the service's regex engine has no \0
        return _ESCAPE.sub(lambda escape: r"\x00" if escape[1] else escape[0], value)
    return value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
