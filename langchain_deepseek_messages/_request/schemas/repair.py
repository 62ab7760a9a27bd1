"""Makes a JSON Schema one that the service accepts, on a copy. A valid one keeps its bytes."""

import re
from collections.abc import Callable
from typing import Any

from ..._wire.json import Json
from .references import Path, References, at, follow_pointer, pointer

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

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_NOTHING_TO_REPEAT = re.compile(r"(?:^|\|)[*+?]|\(\+|\(\?:[*+?]")
_CHARACTER = r"\\[pPxu]\{[^}]*\}|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|."
_CLASS_MEMBER = re.compile(rf"({_CHARACTER})(?:-(?!-)({_CHARACTER}))?", re.DOTALL)
_DASH_BESIDE_CLASS = re.compile(r"(\\[dswDSW])-(?!\])|(?<![\[^])-(?=\\[dswDSW])|\\.", re.DOTALL)

_MAY_BE_NULL = frozenset({"const", "default"})
_ESCAPE = re.compile(r"\\(?:(0)(?![0-7])|.)")
_DROP = object()


def with_literal_dashes(pattern: str) -> str:
    """Escape the dash in `[\\w-.]`, which JavaScript takes as it is, and the service refuses."""

    def escape(found: re.Match[str]) -> str:
        return rf"{found[1] or ''}\-" if found[1] or found[0] == "-" else found[0]

    return _ESCAPE_OR_CLASS.sub(lambda part: _DASH_BESIDE_CLASS.sub(escape, part[0]), pattern)


def is_plausible_pattern(pattern: object) -> bool:
    """Return False if no regex engine would accept this. The service accepts more than `re`."""
    if not isinstance(pattern, str):
        return False
    bare = _ESCAPE_OR_CLASS.sub("x", pattern)
    if bare.count("(") != bare.count(")") or "[" in bare or _NOTHING_TO_REPEAT.search(bare):
        return False
    return not any(map(_has_reversed_range, _ESCAPE_OR_CLASS.findall(pattern)))


def _has_reversed_range(part: str) -> bool:
    """Return True for `[z-a]`. An end that is an escape is left for the service to judge."""
    members = _CLASS_MEMBER.findall(part[1:-1].removeprefix("^")) if part[0] == "[" else []
    return any(len(low) == len(high) == 1 and low > high for low, high in members)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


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
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": is_plausible_pattern,
}


class RepairedSchema:
    """A copy of a schema, in draft 2020-12, whose references are all pointers from its root.

    Attributes:
        schema: The copy.
        faults: Where it had to be changed in a way that may have lost some meaning.
        referrers: Those of its subschemas that have a `$ref`.
    """

    def __init__(self, original: Json) -> None:
        self.faults: list[str] = []
        self.referrers: list[Json] = []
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
        for keyword, (old_name, value) in _modernized(schema).items():
            if keyword in ("$ref", "$dynamicRef"):
                self._add_reference(copy, value, source)
            elif _has_meaning(keyword, value):
                repaired = self._repair(keyword, value, (*source, old_name), (*place, keyword))
                if repaired is not _DROP:
                    copy[keyword] = repaired
        if place and "$id" in copy:
            self._with_ids.append(copy)
        return copy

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
        if keyword == "pattern":  # the service's regex engine has no \0
            pattern = with_literal_dashes(value)
            return _ESCAPE.sub(lambda escape: r"\x00" if escape[1] else escape[0], pattern)
        return value

    def _copy_each(self, named: Any, source: Path, place: Path, *, patterns: bool = False) -> Json:
        copies = {}
        for name, item in named.items():
            if patterns and not is_plausible_pattern(name):
                self.faults.append(pointer(source))
            else:
                copies[name] = self._copy(item, (*source, str(name)), (*place, str(name)))
        return copies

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


def _modernized(schema: Json) -> dict[str, tuple[str, Any]]:
    """Return each keyword of draft 2020-12 with the name and value that it had.

    pydantic 1 and OpenAPI 3.0 write older drafts.
    """
    fields = {name: (name, value) for name, value in schema.items()}
    if isinstance(schema.get("items"), list):
        fields["prefixItems"] = fields["items"]
        fields["items"] = fields.pop("additionalItems", ("items", None))
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(exclusive), bool):
            unset = "", None
            fields[exclusive] = fields.pop(bound, (bound, None)) if schema[exclusive] else unset
    return fields


def _has_meaning(keyword: str, value: Any) -> bool:
    if keyword == "required":
        return isinstance(value, list | tuple)
    if keyword == "$id":  # in older drafts, one with a fragment was an anchor
        return isinstance(value, str) and "#" not in value[:-1]
    if keyword == "$schema":  # it may name an older draft than the one that we send
        return False
    return value is not None or keyword in _MAY_BE_NULL


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
