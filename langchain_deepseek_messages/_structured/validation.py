"""Checks a value against a JSON Schema, since the service does not. Imported on first use."""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice, product
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry
from regress import Regex, RegressError

from .._wire.json import Json

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARACTERS = 300

_Keyword = Callable[[Any, Any, Any, Json], Iterator[ValidationError]]

_ESCAPED_PUNCTUATION = re.compile(r"\\([\W_])")


def _lenient(check: Any) -> _Keyword:
    """Honour OpenAPI's `nullable`, and pass over `patternProperties` that do not compile."""

    def lenient(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[ValidationError]:
        if not (value is None and schema.get("nullable")):
            with suppress(re.error):
                yield from check(validator, rule, value, schema) or ()

    return lenient


def _pattern(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[ValidationError]:
    try:
        if isinstance(value, str) and not matches(rule, value):
            yield ValidationError(f"{value!r} does not match {rule!r}")
    except re.error as cause:  # filtered out later, since a match here would break `oneOf`
        yield ValidationError(f"{rule!r} cannot be compiled", cause=cause)


def _pydantic_pattern(
    validator: Any, rule: Any, value: Any, schema: Json
) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches_for_pydantic(rule, value):
        yield from _pattern(validator, rule, value, schema)


def _pattern_properties(
    validator: Any, rule: Any, value: Any, schema: Json
) -> Iterator[ValidationError]:
    for pattern, name in product(rule, value if isinstance(value, dict) else ()):
        if matches(pattern, name):
            yield from validator.descend(value[name], rule[pattern], path=name, schema_path=pattern)


def _additional_properties(
    validator: Any, rule: Any, value: Any, schema: Json
) -> Iterator[ValidationError]:
    """Take out the names that match a pattern first, or jsonschema would match them with `re`."""
    patterns = schema.get("patternProperties")
    if patterns and isinstance(value, dict):
        value = {name: value[name] for name in value if not any(matches(p, name) for p in patterns)}
    check: Any = Draft202012Validator.VALIDATORS["additionalProperties"]
    yield from check(validator, rule, value, {"properties": schema.get("properties", {})})


def _multiple_of(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Divide the numbers as they are written. As floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(rule)):
        yield ValidationError(f"{value!r} is not a multiple of {rule}")


def _unique_items(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Check in linear time. jsonschema compares every pair of objects."""
    if rule and isinstance(value, list) and len(set(map(_frozen, value))) < len(value):
        yield ValidationError("The items are not unique")


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return type(value) is bool, value, None  # True must differ from 1, and a scalar from a list


_KEYWORDS = {
    **Draft202012Validator.VALIDATORS,
    "additionalProperties": _additional_properties,
    "dependencies": Draft7Validator.VALIDATORS["dependencies"],
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "uniqueItems": _unique_items,
}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _lenient(check) for name, check in _KEYWORDS.items()}
)
_ClassValidator = validators.extend(  # type: ignore[no-untyped-call]
    _Validator, {"pattern": _lenient(_pydantic_pattern)}
)


def validate(value: object, schema: Json, *, may_be_from_class: bool) -> None:
    """Raise `ValueError`, naming the first few problems.

    If the schema may have been made from a class, a pattern also takes what pydantic would take.
    """
    kind = _ClassValidator if may_be_from_class else _Validator
    validator = kind(schema, registry=Registry())  # an empty registry fetches nothing
    try:
        certain = filter(_is_certain, validator.iter_errors(value))
        errors = [best_match([error]) for error in islice(certain, _MAX_PROBLEMS)]
    except RecursionError:
        raise ValueError("The schema refers to itself without end.") from None
    if errors:
        raise ValueError("; ".join(f"{e.json_path}: {_shortened(e.message)}" for e in errors))


def _is_certain(error: ValidationError) -> bool:
    """Return True if an error does not depend on a pattern that could not be compiled."""
    return error.cause is None and all(map(_is_certain, error.context or ()))


def _shortened(message: str) -> str:
    """Keep the end too: a message starts with the value, and ends with the rule."""
    half = _MAX_PROBLEM_CHARACTERS // 2
    return message if len(message) <= 2 * half else f"{message[:half]} … {message[-half:]}"


def matches(pattern: str, text: str) -> bool:
    """Search by ECMA-262's rules, or else by Python's. Raise `re.error` if neither compiles."""
    # Unicode mode refuses needless escapes, such as `\-`, which many schemas have.
    strict = _ESCAPED_PUNCTUATION.sub(lambda escape: rf"\u{{{ord(escape[1]):x}}}", pattern)
    try:
        return Regex(strict, "u").find(text) is not None
    except RegressError:  # perhaps written for Python, as in `(?P<name>…)`
        return re.search(pattern, text) is not None


def matches_for_pydantic(pattern: str, text: str) -> bool:
    """Return True if either of pydantic's engines finds the pattern. Both read `\\w` as Unicode."""
    for engine in "rust-regex", "python-re":
        with suppress(SchemaError):  # this engine cannot compile it
            schema = core_schema.str_schema(pattern=pattern, regex_engine=engine)
            if SchemaValidator(schema).isinstance_python(text):
                return True
    return False
