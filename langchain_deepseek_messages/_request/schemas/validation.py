"""Checks a value against a JSON Schema, since the service does not."""

from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic_core import from_json

from ..._support.forking import importing
from ..._wire.json import Json, encode
from .patterns import without_shorthands
from .references import Path, can_inline, has_references
from .repair import RepairedSchema

if TYPE_CHECKING:
    from jsonschema_rs import Draft202012Validator, ValidationError

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARACTERS = 300


def validate_arguments(arguments: Json, tool: Json) -> None:
    """Raise `ValueError`, naming the first few problems, unless they fit a normalized tool."""
    validator = _validator(encode(tool["input_schema"]), "unicode_patterns" in tool)
    if not validator.is_valid(arguments):
        errors = islice(validator.iter_errors(arguments), _MAX_PROBLEMS)
        raise ValueError("; ".join(_described(_most_specific(error)) for error in errors))


@lru_cache(maxsize=256)
def _validator(schema_as_sent: bytes, has_unicode_patterns: bool) -> "Draft202012Validator":
    with importing:
        from jsonschema_rs import Draft202012Validator

    schema = from_json(schema_as_sent)
    if has_unicode_patterns:
        with suppress(ValueError):  # a pattern is too large in Unicode, as it is for pydantic
            return Draft202012Validator(_Checkable(schema, unicode=True).schema, retriever=_refuse)
    return Draft202012Validator(_Checkable(schema, unicode=False).schema, retriever=_refuse)


def _refuse(uri: str) -> NoReturn:
    raise ValueError("A schema's references are never fetched.")


class _Checkable(RepairedSchema):
    """A copy for the validator, with `nullable` and the patterns' shorthands spelled out."""

    def __init__(self, original: Json, *, unicode: bool) -> None:
        self._unicode = unicode
        self._is_recursive = not can_inline(original)
        super().__init__(original)

    def _pattern(self, pattern: str) -> str | None:
        repaired = super()._pattern(pattern)
        return repaired and without_shorthands(repaired, unicode=self._unicode)

    def _copy(self, schema: Any, source: Path, place: Path) -> Any:
        if not isinstance(schema, dict):
            return super()._copy(schema, source, place)
        self._copied_to.setdefault(id(schema), place)
        is_quiet = place[-1:] == ("if",)  # a condition reports no errors
        rules = _with_quiet_unions(schema) if self._is_recursive and not is_quiet else schema
        if schema.get("nullable"):
            return {"if": {"type": "null"}, "else": super()._copy(rules, source, (*place, "else"))}
        return super()._copy(rules, source, place)


def _with_quiet_unions(schema: Json) -> Json:
    """Have a union report one error, if several of its branches may lead back to it.

    The errors of every branch, at every level of a value, would take exponential time and memory.
    """
    for keyword in "anyOf", "oneOf":
        branches = schema.get(keyword, ())
        if sum(map(has_references, branches)) > 1:
            quiet = {"if": {keyword: branches}, "else": False}
            schema = {key: rule for key, rule in schema.items() if key != keyword}
            schema["allOf"] = [*schema.get("allOf", ()), quiet]
    return schema


def _most_specific(error: "ValidationError") -> "ValidationError":
    """For a value that fits no branch of a union, find the fault in the branch that is closest."""
    branches = getattr(error.kind, "context", [])
    meant = [errors for errors in branches if not any(_is_other_type(e, error) for e in errors)]
    if not meant or not all(meant):  # a branch with no error means that `oneOf` matched twice
        return error
    return _most_specific(min(meant, key=_distance)[0])


def _distance(errors: list["ValidationError"]) -> tuple[bool, int]:
    """Rank a branch. One whose constant differs is for another kind of object."""
    return any(error.kind.name == "const" for error in errors), len(errors)


def _is_other_type(error: "ValidationError", union: "ValidationError") -> bool:
    return error.kind.name == "type" and error.instance_path == union.instance_path


def _described(error: "ValidationError") -> str:
    """Keep both ends of a long message: it starts with the value, and ends with the rule."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    message, half = error.message, _MAX_PROBLEM_CHARACTERS // 2
    message = message.replace("False schema does not allow", "The schema does not allow", 1)
    if len(message) > _MAX_PROBLEM_CHARACTERS:
        message = f"{message[:half]} … {message[-half:]}"
    return f"${''.join(steps)}: {message}"
