"""Checks a value against a JSON Schema, since the service does not.

Keywords that are not listed here, such as `format` and `if`, are not checked.
"""

import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .._request.schema import resolve_reference
from .._wire.json import Json

_TYPES: dict[str, tuple[type, ...]] = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "null": (type(None),),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}
# For each bound: the type that it applies to, and how the value or its length must compare.
_BOUNDS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "minLength": ("string", operator.ge),
    "maxLength": ("string", operator.le),
    "minItems": ("array", operator.ge),
    "maxItems": ("array", operator.le),
    "minProperties": ("object", operator.ge),
    "maxProperties": ("object", operator.le),
}


class Validator:
    def __init__(self, root: Json) -> None:
        self._root = root

    def first_problem(self, value: object) -> str | None:
        return next(self._check(value, self._root, "$"), None)

    def _check(self, value: Any, schema: Any, path: str) -> Iterator[str]:
        if schema is False:
            yield f"{path} is not allowed"
        if not isinstance(schema, dict) or (value is None and schema.get("nullable")):
            return
        yield from (f"{path} breaks {keyword!r}" for keyword in _broken_keywords(value, schema))
        yield from self._combinations(value, schema, path)
        if isinstance(value, dict):
            yield from self._properties(value, schema, path)
        elif isinstance(value, list):
            yield from self._items(value, schema, path)

    def _combinations(self, value: Any, schema: Json, path: str) -> Iterator[str]:
        if "$ref" in schema:
            yield from self._check(value, resolve_reference(self._root, schema["$ref"]), path)
        for part in schema.get("allOf", ()):
            yield from self._check(value, part, path)
        if "anyOf" in schema and not any(self._fits(value, part) for part in schema["anyOf"]):
            yield f"{path} breaks 'anyOf'"
        if "oneOf" in schema and sum(self._fits(value, part) for part in schema["oneOf"]) != 1:
            yield f"{path} breaks 'oneOf'"
        if "not" in schema and self._fits(value, schema["not"]):
            yield f"{path} breaks 'not'"

    def _fits(self, value: Any, schema: Any) -> bool:
        return next(self._check(value, schema, ""), None) is None

    def _properties(self, value: Json, schema: Json, path: str) -> Iterator[str]:
        missing = (name for name in schema.get("required", ()) if name not in value)
        yield from (f"{path}.{name} is missing" for name in missing)
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        for name, item in value.items():
            parts = [part for pattern, part in patterns.items() if _matches(pattern, name)]
            parts += [named[name]] if name in named else []
            for part in parts or [schema.get("additionalProperties")]:
                yield from self._check(item, part, f"{path}.{name}")

    def _items(self, value: list[Any], schema: Json, path: str) -> Iterator[str]:
        leading, rest = schema.get("prefixItems", ()), schema.get("items")
        for index, item in enumerate(value):
            part = leading[index] if index < len(leading) else rest
            yield from self._check(item, part, f"{path}[{index}]")


def _broken_keywords(value: Any, schema: Json) -> Iterator[str]:
    kinds = schema.get("type", [])
    if kinds and not any(
        _is(value, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)
    ):
        yield "type"
    if "enum" in schema and not any(_same(value, option) for option in schema["enum"]):
        yield "enum"
    if "const" in schema and not _same(value, schema["const"]):
        yield "const"
    if isinstance(value, str) and not _matches(schema.get("pattern", ""), value):
        yield "pattern"
    for keyword, (kind, holds) in _BOUNDS.items():
        applies = _is(schema.get(keyword), "number") and _is(value, kind)
        if applies and not holds(value if kind == "number" else len(value), schema[keyword]):
            yield keyword


def _is(value: object, kind: str) -> bool:
    if kind == "integer" and isinstance(value, float):
        return value.is_integer()
    return type(value) in _TYPES.get(kind, (type(value),))


def _same(left: object, right: object) -> bool:
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def _matches(pattern: str, text: str) -> bool:
    with suppress(re.error):  # a JavaScript pattern that Python cannot compile is not checked
        return re.search(pattern, text) is not None
    return True
