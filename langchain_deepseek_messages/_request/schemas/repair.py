"""Makes a JSON Schema one that the service accepts, on a copy. A valid one keeps its bytes."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._support.forking import cached_property
from ..._wire.json import Json
from .patterns import repair_pattern
from .references import Path, References, at, follow_pointer, has_references, objects_in, pointer

# The keywords of JSON Schema 2020-12. `ACCEPTS` has the values that the service takes for each.
ONE_SUBSCHEMA = frozenset(
    {"additionalProperties", "contains", "contentSchema", "else", "if", "items", "not"}
    | {"propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"}
)
LISTED_SUBSCHEMAS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
NAMED_SUBSCHEMAS = frozenset(
    {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}
)

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
TYPE_NAMES = {name: name for name in _TYPES} | {
    "bool": "boolean",
    "dict": "object",
    "double": "number",
    "float": "number",
    "int": "integer",
    "list": "array",
    "none": "null",
    "str": "string",
}

_MAY_BE_NULL = frozenset({"const", "default"})
_DROP = object()

# For each keyword, the rules that get stricter if a pattern under it is left out.
_RELY_ON_PATTERNS = {
    "if": ("if", "then", "else"),
    "not": ("not",),
    "oneOf": ("oneOf",),
    "patternProperties": ("additionalProperties", "unevaluatedProperties"),
}


class _Keyword(NamedTuple):
    old_name: str
    value: Any


_UNSET = _Keyword("", None)


def _is_pattern(value: object) -> bool:
    return isinstance(value, str) and repair_pattern(value) is not None


def _is_number(value: object) -> bool:
    return type(value) is not bool and isinstance(value, int | float) and abs(value) < math.inf


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value % 1 == 0


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


ACCEPTS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"), _is_number),
    **dict.fromkeys(("maxContains", "maxItems", "maxLength", "maxProperties"), _is_count),
    **dict.fromkeys(("minContains", "minItems", "minLength", "minProperties"), _is_count),
    **dict.fromkeys(("$comment", "description", "format", "title"), _is(str)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), _is(str)),
    **dict.fromkeys(("deprecated", "readOnly", "uniqueItems", "writeOnly"), _is(bool)),
    **dict.fromkeys(("enum", "examples"), _is(list, tuple)),
    **dict.fromkeys(("$anchor", "$dynamicAnchor"), _matches(r"[A-Za-z_][-\w.]*")),
    **dict.fromkeys((*NAMED_SUBSCHEMAS, "dependencies", "dependentRequired"), _is(dict)),
    **dict.fromkeys(
        LISTED_SUBSCHEMAS, lambda value: isinstance(value, list | tuple) and bool(value)
    ),
    "$id": _matches(r"(?a)[-\w.~:/?#@!$&'()*+,;=%]*"),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": _is_pattern,
}


class RepairedSchema:
    """A copy of a schema, in draft 2020-12, whose references are all pointers from its root.

    Attributes:
        schema: The copy.
        faults: Where it had to be changed in a way that may have lost some meaning.
        referrers: Those of its subschemas that have a `$ref`.
        has_patterns: Whether it has any regular expression.
    """

    def __init__(self, original: Json) -> None:
        self.faults: list[str] = []
        self.referrers: list[Json] = []
        self.has_patterns = False
        self._original = original
        self._references = References(original)
        self._copied_to: dict[int, Path] = {}  # by the identity of each original subschema
        self._targets: list[Path] = []  # of each referrer, in the original
        self._with_ids: list[Json] = []
        self.schema: Json = self._copy(original, (), ())
        self._redirect_references()

    def _copy(self, schema: Any, source: Path, place: Path) -> Any:
        """Copy the subschema at `source` in the original, for `place` in the copy."""
        if not isinstance(schema, dict):
            return self._stand_in(schema, source)
        self._copied_to.setdefault(id(schema), place)
        copy: Json = {}
        keywords = _modernized(schema)
        if not keywords.keys().isdisjoint(_RELY_ON_PATTERNS):
            self._loosen(keywords, source)
        for keyword, (old_name, value) in keywords.items():
            if keyword in ("$ref", "$dynamicRef"):
                self._add_reference(copy, value, source)
            elif _has_meaning(keyword, value):
                repaired = self._repair(keyword, value, (*source, old_name), (*place, keyword))
                if repaired is not _DROP:
                    copy[keyword] = repaired
        if place and "$id" in copy:
            self._with_ids.append(copy)
        return copy

    def _loosen(self, keywords: dict[str, _Keyword], source: Path) -> None:
        """Take out the rules that would refuse good values once a pattern has been left out.

        For example, `{"not": {"pattern": ...}}` would refuse them all.
        """
        for name, dependents in _RELY_ON_PATTERNS.items():
            if name in keywords and self._may_lose_pattern({name: keywords[name].value}):
                self.faults.append(pointer((*source, name)))
                if name == "oneOf":
                    keywords.setdefault("anyOf", keywords[name])
                for dependent in dependents:
                    keywords.pop(dependent, None)

    def _may_lose_pattern(self, part: Json) -> bool:
        return self._loses_patterns and (has_references(part) or _has_unusable_pattern(part))

    @cached_property
    def _loses_patterns(self) -> bool:
        return _has_unusable_pattern(self._original)

    def _stand_in(self, value: object, source: Path) -> Json | bool:
        if value is None or isinstance(value, bool):
            return {} if value is None else value
        self.faults.append(pointer(source))
        if not isinstance(value, str):
            return {}
        kind = TYPE_NAMES.get(value.lower())
        return {"type": kind} if kind else {"description": value}

    def _repair(self, keyword: str, value: Any, source: Path, place: Path) -> Any:
        if keyword in ACCEPTS and not ACCEPTS[keyword](value):
            self.faults.append(pointer(source))
            return _DROP
        if keyword in ONE_SUBSCHEMA:
            return self._copy(value, source, place)
        if keyword in LISTED_SUBSCHEMAS:
            return list(self._copy_each(dict(enumerate(value)), source, place).values())
        if keyword in NAMED_SUBSCHEMAS:
            return self._copy_each(value, source, place, patterns=keyword == "patternProperties")
        if keyword in ("dependencies", "dependentRequired"):
            return {
                name: self._dependency(keyword, item, (*source, str(name)), (*place, str(name)))
                for name, item in value.items()
            }
        if keyword == "type":
            return self._type(value, source)
        if keyword == "required":
            return list(dict.fromkeys(map(str, value)))
        if keyword == "pattern":
            return self._pattern(value)
        return value

    def _copy_each(self, named: Any, source: Path, place: Path, *, patterns: bool = False) -> Json:
        copies: dict[Any, Any] = {}
        for name, item in named.items():
            key = self._pattern(str(name)) if patterns else name
            if key is None and patterns:
                self.faults.append(pointer(source))
            else:
                copies[key] = self._copy(item, (*source, str(name)), (*place, str(key)))
        return copies

    def _pattern(self, pattern: str) -> str | None:
        self.has_patterns = True
        return repair_pattern(pattern)

    def _dependency(self, keyword: str, value: object, source: Path, place: Path) -> Any:
        """Copy a list of names, or the subschema that `dependencies` may have instead."""
        if keyword == "dependencies" and not isinstance(value, str | list | tuple):
            return self._copy(value, source, place)
        names = [name for name in as_list(value) if isinstance(name, str)]
        if isinstance(value, str) or names != as_list(value):
            self.faults.append(pointer(source))
        return list(dict.fromkeys(names))

    def _type(self, value: object, source: Path) -> object:
        given = [str(kind).lower() for kind in as_list(value)]  # Gemini's schemas say "STRING"
        kinds = list(dict.fromkeys(TYPE_NAMES.get(kind) for kind in given))
        if kinds != given or not kinds:
            self.faults.append(pointer(source))
        if None in kinds or not kinds:
            return _DROP
        return kinds if isinstance(value, list | tuple) else kinds[0]

    def _add_reference(self, copy: Json, reference: object, source: Path) -> None:
        target = self._references.locate(reference, source)
        if target is not None and "$ref" not in copy:
            copy["$ref"] = reference
            self.referrers.append(copy)
            self._targets.append(target)

    def _redirect_references(self) -> None:
        # Both lists grow on the way, when a target has references of its own.
        for referrer, target in zip(self.referrers, self._targets, strict=True):
            place = self._place_of(target)
            if follow_pointer(self.schema, referrer["$ref"]) is not at(self.schema, place):
                referrer["$ref"] = pointer(place)
        if self.referrers:
            for subschema in self._with_ids:  # an id would make the pointers below it relative
                del subschema["$id"]

    def _place_of(self, target: Path) -> Path:
        """Find a target in the copy, or copy it if it is outside the standard keywords."""
        original = at(self._original, target)
        if at(self.schema, target) is original and not isinstance(original, dict):
            return target
        if id(original) in self._copied_to and isinstance(original, dict):
            return self._copied_to[id(original)]
        if at(self.schema, target) is original:
            holder = self._own_holder(target)
            key = int(target[-1]) if isinstance(holder, list) else target[-1]
            holder[key] = self._copy(original, target, target)
            return target
        name = f"target_{len(self._copied_to)}_{len(self.referrers)}"
        self.schema.setdefault("$defs", {})[name] = self._copy(original, target, ("$defs", name))
        return "$defs", name

    def _own_holder(self, path: Path) -> Any:
        """Return the copy's container of a path, first copying any that the original shares."""
        holder: Any = self.schema
        for length, step in enumerate(path[:-1], start=1):
            key = int(step) if isinstance(holder, list) else step
            if holder[key] is at(self._original, path[:length]):
                holder[key] = (
                    dict(holder[key]) if isinstance(holder[key], dict) else list(holder[key])
                )
            holder = holder[key]
        return holder


def _has_unusable_pattern(schema: Json) -> bool:
    for _, node in objects_in(schema):
        names = node.get("patternProperties")
        patterns = [node.get("pattern"), *(names if isinstance(names, dict) else ())]
        if any(isinstance(each, str) and repair_pattern(each) is None for each in patterns):
            return True
    return False


def _modernized(schema: Json) -> dict[str, _Keyword]:
    """Return the keywords by their names in draft 2020-12.

    pydantic 1 and OpenAPI 3.0 write older drafts.
    """
    keywords = {name: _Keyword(name, value) for name, value in schema.items()}
    if isinstance(schema.get("items"), list):
        keywords["prefixItems"] = keywords["items"]
        keywords["items"] = keywords.pop("additionalItems", _UNSET)
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(exclusive), bool):
            keywords[exclusive] = keywords.pop(bound, _UNSET) if schema[exclusive] else _UNSET
    return keywords


def _has_meaning(keyword: str, value: Any) -> bool:
    if keyword == "required":
        return isinstance(value, list | tuple)
    if keyword == "$id":  # in older drafts, one with a fragment was an anchor
        return isinstance(value, str) and "#" not in value[:-1]
    if keyword in ("$schema", "$vocabulary"):  # they may name another draft than the one we send
        return False
    return value is not None or keyword in _MAY_BE_NULL


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
