"""The keywords of JSON Schema 2020-12, and the values that the service accepts for each."""

import re
from collections.abc import Callable
from typing import Any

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
