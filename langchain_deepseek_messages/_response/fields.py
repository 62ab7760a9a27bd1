"""Takes typed fields out of an event, or says that the reply breaks the protocol."""

from typing import TypeVar

from .._wire.json import Json
from ..errors import MalformedResponseError

T = TypeVar("T")


def required(source: Json, name: str, expected: type[T]) -> T:
    value = source.get(name)
    if type(value) is not expected:
        raise malformed(f"{name!r} is missing or is not of type {expected.__name__}")
    return value


def optional(source: Json, name: str, expected: type[T]) -> T | None:
    return None if source.get(name) is None else required(source, name, expected)


def non_empty(source: Json, name: str) -> str:
    if value := required(source, name, str):
        return value
    raise malformed(f"a tool block's {name!r} is empty")


def malformed(problem: str) -> MalformedResponseError:
    return MalformedResponseError(
        f"The reply breaks the Messages protocol: {problem}. Check base_url and any gateway."
    )
