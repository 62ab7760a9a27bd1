"""Request extensions: functions that add top-level fields which the model does not read."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from ._flow.steps import Flow, Invoke
from ._wire.json import encode
from .errors import RequestExtensionError

__all__ = ["Contribution", "RequestExtension"]

_PROTOCOL_FIELDS = frozenset(
    {"max_tokens", "messages", "metadata", "model", "output_config", "stop_sequences", "stream"}
    | {"system", "temperature", "thinking", "tool_choice", "tools", "top_p"}
)


@dataclass(frozen=True)
class Contribution:
    """What an extension adds to one request."""

    fields: Mapping[str, Any]
    """New top-level fields, with JSON values."""
    accept: Callable[[], Awaitable[None] | None] | None = None
    """Runs once, when the request has got a 2xx and before its reply is read."""


_Returned = Contribution | Mapping[str, Any] | None

RequestExtension = Callable[[Mapping[str, Any]], _Returned | Awaitable[_Returned]]
"""Takes a read-only view of the request body. Returns a contribution, just its fields, or None."""


class ExtendedBody:
    """A serialized request body, with its extensions' fields and callbacks."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._unaccepted: tuple[Callable[[], object], ...] = ()

    def extend(self, extensions: Sequence[RequestExtension]) -> Flow[None]:
        if not extensions:
            return
        view = _read_only(from_json(self.content))
        added: dict[str, Any] = {}
        for extension in extensions:
            contribution = _as_contribution((yield from _guarded(extension, view)), extension)
            for name in contribution.fields:
                if name in view or name in added or name in _PROTOCOL_FIELDS:
                    raise _failure(extension, f"sets {name!r}, which is already taken")
            added |= contribution.fields
            if contribution.accept:
                self._unaccepted += (contribution.accept,)
        if added:
            self.content = self.content[:-1] + b"," + _serialize(added)[1:]

    def accept(self) -> Flow[None]:
        """Run the callbacks. A retry of a request that was accepted does not run them again."""
        callbacks, self._unaccepted = self._unaccepted, ()
        failures = []
        for callback in callbacks:  # all were delivered, so all are told, even if one fails
            try:
                yield from _guarded(callback)
            except RequestExtensionError as failure:
                failures.append(failure)
        if failures:
            raise failures[0]


def _guarded(function: Callable[..., object], *arguments: object) -> Flow[object]:
    try:
        return (yield from Invoke(function, *arguments))
    except Exception as cause:
        raise _failure(function, f"raised {type(cause).__name__}") from cause


def _as_contribution(returned: object, extension: object) -> Contribution:
    if returned is None or isinstance(returned, Mapping):
        return Contribution(returned or {})
    if isinstance(returned, Contribution) and isinstance(returned.fields, Mapping):
        return returned
    raise _failure(extension, "must return a Contribution, a dict of fields, or None")


def _serialize(fields: Mapping[str, Any]) -> bytes:
    try:
        return encode(dict(fields), _writable)
    except (TypeError, ValueError) as cause:
        raise RequestExtensionError("A request extension's fields are not JSON.") from cause


class _ReadOnlyDict(dict[str, Any]):
    """A real dict, so that `json.dumps` takes it. A copy of it can be changed."""

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("A request extension cannot change the request.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _read_only(value: Any) -> Any:
    if isinstance(value, dict):
        return _ReadOnlyDict({name: _read_only(item) for name, item in value.items()})
    return tuple(map(_read_only, value)) if isinstance(value, list) else value


def _writable(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{type(value).__name__} is not JSON.")
    return dict(value)


def _failure(function: object, problem: str) -> RequestExtensionError:
    name = getattr(function, "__qualname__", type(function).__name__)
    return RequestExtensionError(f"The request extension {name} {problem}.")
