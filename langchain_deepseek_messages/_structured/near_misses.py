"""Recognizes arguments that are nearly right: wrapped in a stray key, or written as JSON text.

An answer is mended if its schema allows only one reading. A call to a real tool is never mended,
and goes back to the model instead.
"""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import AliasChoices, AliasPath, BaseModel

from .._request.schemas.references import alternatives
from .._request.schemas.repair import as_list
from .._wire.json import Json, parse_arguments, wrapped_object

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


def other_spellings(root: Any) -> dict[str, set[str]]:
    """Map the name of each field of the classes in a type to the keys that can fill it."""
    spellings: dict[str, set[str]] = {}
    seen: set[type] = set()
    pending: list[Any] = [root]
    while pending:
        kind = pending.pop()
        pending.extend(get_args(kind))
        if isinstance(kind, type) and is_basemodel_subclass(kind) and kind not in seen:
            seen.add(kind)
            for name, keys, annotation in _model_fields(kind):
                pending.append(annotation)
                for shown in {name, *keys}:
                    spellings.setdefault(shown, set()).update(keys)
    return spellings


def _model_fields(model: Any) -> Iterator[tuple[str, set[str], Any]]:
    """Yield each field's name, the keys that can fill it, and its type."""
    if not issubclass(model, BaseModel):  # pydantic 1
        by_name = model.__config__.allow_population_by_field_name
        for name, old in model.__fields__.items():
            yield name, {old.alias, name if by_name else old.alias}, old.outer_type_
        return
    config = model.model_config
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    for name, field in model.model_fields.items():
        keys = _first_keys(field.validation_alias or name)
        yield name, keys | {name} if by_name else keys, field.annotation


def _first_keys(alias: str | AliasPath | AliasChoices) -> set[str]:
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return {choice if isinstance(choice, str) else str(choice.path[0]) for choice in choices}
