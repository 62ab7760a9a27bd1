"""Reads an answer that is nearly right, where the schema allows only one reading of it."""

from typing import Any

from .._request.schemas.references import alternatives
from .._request.schemas.repair import as_list
from .._request.schemas.stray import Spellings, stray_key_among, wrapped_object
from .._wire.json import Json, parse_arguments


class Unwrapper:
    """Removes a stray wrapper, such as `{"arguments": ...}`, at any level of an answer."""

    def __init__(self, tool: Json, spellings: Spellings) -> None:
        self._name: str = tool["name"]
        self._root: Json = tool["input_schema"]
        self._spellings = spellings

    def unwrapped(self, arguments: Json) -> Json:
        """Return a copy without wrappers, or raise `ValueError` if that would lose a field."""
        shapes = _taking("object", _shapes([self._root], self._root))
        return self._with_fields_read(self._lifted(arguments, shapes, self._name), shapes)

    def _read(self, value: Any, schemas: list[Any]) -> Any:
        shapes = _shapes(schemas, self._root)
        if isinstance(value, list):
            arrays = _taking("array", shapes)
            return [
                self._read(item, [_item(s, n) for s in arrays]) if _may_wrap(item) else item
                for n, item in enumerate(value)
            ]
        objects = _taking("object", shapes)
        if all(shape.get("properties") for shape in objects):  # a free-form object takes any key
            value = self._lifted(value, objects, "")
        return self._with_fields_read(value, objects)

    def _with_fields_read(self, value: Json, objects: list[Json]) -> Json:
        maps = [shape.get("additionalProperties") for shape in objects if "properties" not in shape]
        return {
            name: self._read(item, _fields(objects, name) + maps) if _may_wrap(item) else item
            for name, item in value.items()
        }

    def _lifted(self, value: Json, objects: list[Json], name: str) -> Json:
        key = stray_key_among(value, objects, name, self._spellings)
        if key is None:
            return value
        inner = wrapped_object(value[key])
        beside = {field: item for field, item in value.items() if field != key}
        if inner is None or beside not in ({}, {"name": name} if name else {}):
            place = "at the top level" if name else "directly in its object"
            raise ValueError(f"The schema has no field {key!r}. Give each field {place}.")
        return self._lifted(inner, objects, name)


def _may_wrap(value: object) -> bool:
    return isinstance(value, dict | list)


def decoded(value: Any, schemas: list[Any], root: Json) -> Any:
    """Copy a value, and parse JSON text wherever the schema wants a list or an object."""
    if not isinstance(value, str | list | dict):
        return value
    shapes = _shapes(schemas, root)
    if isinstance(value, str):
        is_json = value.lstrip()[:1] in ("[", "{") and shapes and not _taking("string", shapes)
        holder = parse_arguments(f'{{"value":{value}}}') if is_json else None
        return decoded(holder["value"], schemas, root) if holder and len(holder) == 1 else value
    if isinstance(value, list):
        arrays = _taking("array", shapes)
        return [decoded(item, [_item(s, n) for s in arrays], root) for n, item in enumerate(value)]
    objects = _taking("object", shapes)
    return {name: decoded(item, _fields(objects, name), root) for name, item in value.items()}


def _shapes(schemas: list[Any], root: Json) -> list[Json]:
    """List each shape once, or a union that contains itself would multiply at every level."""
    found = {id(shape): shape for schema in schemas for shape in alternatives(schema, root)}
    return list(found.values())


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
