"""Keeps keys out of reprs, dumps and traces, wherever among the arguments they are."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import SecretStr

from .peers import SPELLINGS
from .settings import Settings, names_with

_SECRET_SETTINGS = names_with("secret", Settings)
_BODY_HOLDERS = ("extra_body", "model_kwargs")  # a gateway may take its key in the body
_SECRET_FIELD = re.compile(
    r"(?i)(?:keys?|token|secrets?|password|passwd|auth|authorization|credentials?|headers)$"
)
_HARMLESS_FIELD = re.compile(r"(?i)(?:cache|partition|routing|sort)_keys?$|(?:[be]os|pad)_token$")
_LEAVE_OUT = object()


def hide_secrets(given: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap each secret, so that no repr or dump of the arguments shows it."""
    return {name: _replace(name, value, _hidden) for name, value in given.items()}


def without_secrets(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that a trace or a dump may show."""
    public = (name for name in given if not name.startswith("_"))
    shown = {name: _replace(name, given[name], lambda secret: _LEAVE_OUT) for name in public}
    return {name: value for name, value in shown.items() if value is not _LEAVE_OUT}


def revealed(value: Any) -> Any:
    """Undo `hide_secrets`, at any depth."""
    return _map_leaves(value, lambda leaf: leaf.get_secret_value() if _is_hidden(leaf) else leaf)


def _is_hidden(value: object) -> bool:
    return isinstance(value, SecretStr)


def _hidden(value: object) -> object:
    return _map_leaves(value, lambda leaf: SecretStr(leaf) if isinstance(leaf, str) else leaf)


def _map_leaves(value: Any, change: Callable[[Any], object]) -> Any:
    if isinstance(value, Mapping):
        return {name: _map_leaves(item, change) for name, item in value.items()}
    return [_map_leaves(item, change) for item in value] if type(value) is list else change(value)


def _replace(name: str, value: object, change: Callable[[object], object]) -> Any:
    if SPELLINGS.get(name, name) in _SECRET_SETTINGS:
        return change(value)
    return _replace_in_body(value, change) if name in _BODY_HOLDERS else value


def _replace_in_body(value: object, change: Callable[[object], object]) -> object:
    if type(value) is list:
        return [_replace_in_body(item, change) for item in value]
    if not isinstance(value, Mapping):
        return value
    fields = {name: _replace_field(name, item, change) for name, item in value.items()}
    return {name: item for name, item in fields.items() if item is not _LEAVE_OUT}


def _replace_field(name: object, value: object, change: Callable[[object], object]) -> object:
    if name == "response_format":  # a schema may well have a property named `key`
        return value
    return change(value) if _is_secret_field(name, value) else _replace_in_body(value, change)


def _is_secret_field(name: object, value: object) -> bool:
    if SPELLINGS.get(str(name), name) in _SECRET_SETTINGS or _is_hidden(value):
        return True
    may_hold_text = isinstance(value, str | list | Mapping)
    return (
        may_hold_text
        and bool(_SECRET_FIELD.search(str(name)))
        and not _HARMLESS_FIELD.search(str(name))
    )
