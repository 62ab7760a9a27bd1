"""Spares a model from resolving the same settings again: LangChain asks three times in a call."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .._http.endpoint import BASE_URL_VARIABLE
from .arguments import is_inert
from .call_config import CallConfig
from .settings import SETTING_NAMES, Settings

_own_values = operator.itemgetter(*SETTING_NAMES)
_END = object()


class ConfigCache:
    """Holds a model's latest config, for calls that are given the very same objects.

    Equal ones will not do: `True == 1`, and two tenants' extensions may be equal.
    """

    def __init__(self) -> None:
        self._latest: tuple[list[object], str | None, CallConfig] | None = None

    def resolve(self, settings: Settings, given: Mapping[str, Any]) -> CallConfig:
        arguments = {name: value for name, value in given.items() if not is_inert(name, value)}
        parts = _parts([*_own_values(vars(settings)), arguments], [])
        base_url, latest = os.environ.get(BASE_URL_VARIABLE), self._latest
        is_alike = latest and latest[1] == base_url and len(latest[0]) == len(parts)
        if latest and is_alike and all(map(operator.is_, latest[0], parts)):
            return latest[2]
        config = CallConfig(settings, arguments)
        self._latest = parts, base_url, config
        return config

    # It is no part of a model's value: copies start empty, and comparisons skip it.
    def __reduce__(self) -> tuple[type["ConfigCache"], tuple[()]]:
        return ConfigCache, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConfigCache)


def _parts(values: Iterable[object], found: list[object]) -> list[object]:
    """List the objects inside dicts and lists too, so that a change in place is seen."""
    for value in values:
        if type(value) is dict:
            found += [dict, *value, _END]
            _parts(value.values(), found)
        elif type(value) is list:
            found.append(list)
            _parts(value, found).append(_END)
        else:
            found.append(value)
    return found
