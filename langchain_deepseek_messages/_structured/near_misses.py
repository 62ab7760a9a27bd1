"""Reads an answer that is nearly right, where the schema allows only one reading of it."""

from typing import Any

from .._request.schemas.references import alternatives
from .._request.schemas.repair import as_list
from .._request.schemas.stray import stray_key, wrapped_object
from .._wire.json import Json, parse_arguments


def unwrapped(arguments: Json, tool: Json) -> Json:
    """Take the answer out from under a stray key, or raise ValueError if that is in doubt."""
    key = stray_key(arguments, tool["input_schema"])
    if key is None:
        return arguments
    inner = wrapped_object(arguments[key])
    beside = {name: value for name, value in arguments.items() if name != key}
    if inner is None or beside not in ({}, {"name": tool["name"]}):
        raise ValueError(f"The schema has no field {key!r}. Give each field at the top level.")
    return unwrapped(inner, tool)


def decoded(value: Any, schemas: list[Any], root: Json) -> Any:
    """Copy a value, decoding each list or object that is JSON text where no string may be."""
    if not isinstance(value, str | list | dict):
        return value
    shapes = [shape for schema in schemas for shape in alternatives(schema, root)]
    if isinstance(value, str):
        is_json = value.lstrip()[:1] in ("[", "{") and shapes and not _taking("string", shapes)
        holder = parse_arguments(f'{{"value":{value}}}') if is_json else None
        return decoded(holder["value"], schemas, root) if holder and len(holder) == 1 else value
    if isinstance(value, list):
        arrays = _taking("array", shapes)
        return [decoded(item, [_item(s, n) for s in arrays], root) for n, item in enumerate(value)]
    objects = _taking("object", shapes)
    return {name: decoded(item, _fields(objects, name), root) for name, item in value.items()}


def _taking(kind: str, shapes: list[Json]) -> list[Json]:
    return [shape for shape in shapes if kind in as_list(shape.get("type", kind))]


def _item(array: Json, index: int) -> Any:
    leading = array.get("prefixItems", ())
    return leading[index] if index < len(leading) else array.get("items")


def _fields(objects: list[Json], name: str) -> list[Any]:
    declared = [
        shape["properties"][name] for shape in objects if name in shape.get("properties", ())
    ]
    return declared or [shape.get("additionalProperties") for shape in objects]
