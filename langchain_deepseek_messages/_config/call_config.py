"""Settings, frozen for one call and resolved against the catalog and the environment."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from .._http.endpoint import BASE_URL_VARIABLE, OFFICIAL_BASE_URL, OFFICIAL_ROOT, resolve_root
from .._wire.json import Json
from ..catalog import Catalog
from .settings import EFFORT_OFF, Settings, validated, values_of

_MAX_TOKENS = 65_536
_MAX_TOKENS_AT_MAX_EFFORT = 131_072


class CallConfig:
    """One model at one endpoint, as one call will use it."""

    def __init__(self, settings: Settings, overrides: Mapping[str, Any] | None = None) -> None:
        self.settings = settings = _snapshot(settings, overrides or {})
        self.root = resolve_root(
            settings.base_url or os.environ.get(BASE_URL_VARIABLE) or OFFICIAL_BASE_URL
        )
        catalog = Catalog(settings.models, settings.aliases)
        self.model = model = catalog.resolve(settings.model)
        self.is_same_model = cache(lambda name: model.name in (name, catalog.resolve(name).name))

        capable = self.root == OFFICIAL_ROOT and model.in_history_updates
        self.system_in_history = _or_else(settings.mid_conversation_system_messages, capable)
        self.tools_in_history = _or_else(settings.mid_conversation_tools, capable)

        self._thinking_asked = _thinking_asked(settings)
        self.thinking = _or_else(self._thinking_asked, model.thinking)
        self.effort = settings.reasoning_effort if self.thinking else None

    @property
    def insists_on_thinking(self) -> bool:
        return self._thinking_asked is True

    @property
    def max_tokens(self) -> int:
        default = _MAX_TOKENS_AT_MAX_EFFORT if self.effort == "max" else _MAX_TOKENS
        return self.settings.max_tokens or min(default, self.model.max_output_tokens or default)

    def thinking_field(self, *, on: bool) -> Json | None:
        if not on:
            return {"type": "disabled"}
        if isinstance(self.settings.thinking, dict):
            return self.settings.thinking
        return {"type": "enabled"} if self.insists_on_thinking else None


def _snapshot(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    values = {**values_of(settings), **overrides}
    for name in overrides.keys() & {"default_headers", "extra_body"}:
        if isinstance(overrides[name], Mapping):
            values[name] = {**(getattr(settings, name) or {}), **overrides[name]}
    if "thinking" in overrides and overrides.get("reasoning_effort") is None:
        # The call's own word on thinking beats the model's effort "off".
        effort = settings.reasoning_effort
        values["reasoning_effort"] = None if effort == EFFORT_OFF else effort
    return validated(Settings, values)


def _thinking_asked(settings: Settings) -> bool | None:
    """Say whether the settings ask for thinking, refuse it, or leave it to the model."""
    if settings.reasoning_effort == EFFORT_OFF:
        return False
    if isinstance(settings.thinking, dict):
        return bool(settings.thinking["type"] != "disabled")
    if settings.thinking is None and settings.reasoning_effort:
        return True
    return settings.thinking


def _or_else(value: bool | None, default: bool) -> bool:
    return default if value is None else value
