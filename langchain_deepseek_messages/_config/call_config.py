"""Settings and arguments, frozen for one call and resolved against the catalog."""

import copy
import operator
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .._http.endpoint import (
    BASE_URL_VARIABLE,
    OFFICIAL_BASE_URL,
    OFFICIAL_ROOT,
    Endpoint,
    resolve_root,
)
from .._wire.blocks import DEEPSEEK_WEB_TOOLS, server_tool_type
from .._wire.json import Json, option_of
from ..catalog import Catalog, Currency, Prices
from .arguments import (
    CALL_OPTIONS,
    CREDENTIALS,
    is_inert,
    read_arguments,
    without_credentials,
)
from .secrets import revealed
from .settings import EFFORT_OFF, SETTING_NAMES, Settings, names_with, validated

_MAX_TOKENS = 65_536
_MAX_TOKENS_AT_MAX_EFFORT = 131_072
_MIN_TOKENS_TO_THINK = 1024
FREE_CHOICES = (None, False, "auto")
_MERGED = names_with("merged", Settings)
_built_in = lru_cache(maxsize=256)(Catalog().resolve)

_own_values = operator.itemgetter(*SETTING_NAMES)
_END = object()


class CallConfig:
    """One model at one endpoint, as one call will use it. Building one gives no warning.

    Args:
        settings: The model's own settings.
        given: The call's arguments, in any spelling.
    """

    def __init__(self, settings: Settings, given: Mapping[str, Any] | None = None) -> None:
        self.arguments = read_arguments(given or {})
        self.settings = settings = _snapshot(settings, self.arguments.values)
        self._read_options(settings.extra_body or {}, self.arguments.values)

        base_url = settings.base_url or os.environ.get(BASE_URL_VARIABLE)
        self.has_base_url = bool(base_url)
        self.root = resolve_root(base_url or OFFICIAL_BASE_URL)
        headers = settings.default_headers or {}
        has_key = settings.api_key is not None or settings.auth_token is not None
        self.has_credential = has_key or without_credentials(headers) != headers
        is_custom = settings.models or settings.aliases
        self._resolve = (
            Catalog(settings.models, settings.aliases).resolve if is_custom else _built_in
        )
        self.model = self._resolve(settings.model)
        self._same_models = {self.model.name: True}

        self._endpoint: tuple[object, object, Endpoint] | None = None
        self.is_official = self.root == OFFICIAL_ROOT

        self.extra_fields = _extra_fields(settings)
        self.has_title = option_of(self.extra_fields, "title", "enabled") is True
        self.has_high_safety = option_of(self.extra_fields, "safety_check", "level") == "high"
        tool_types = _tool_types(self.tools)
        self.has_web_tools = not tool_types.isdisjoint(DEEPSEEK_WEB_TOOLS)
        self.extended = self.has_title or self.has_high_safety or self.has_web_tools
        """Whether DeepSeek runs the request under the stricter rules of its extended mode."""

        # Extended mode refuses deferred tools, and nobody knows whether it takes system turns.
        capable = self.is_official and self.model.in_history_updates and not self.extended
        self.system_in_history = _or_else(settings.mid_conversation_system_messages, capable)
        self.tools_in_history = not self.extended and _or_else(
            settings.mid_conversation_tools, capable
        )

        self._thinking_asked = asked = _thinking_asked(settings)
        self.wants_thinking = self.model.thinking if asked is None else asked
        """What the settings or the model's alias ask for. None leaves it to us."""
        self.thinking = _or_else(self.wants_thinking, self._has_room_to_think)
        must_think = None in tool_types and self.tools_need_thinking
        self.overrules_thinking = must_think and not self.thinking
        self.thinking |= self.overrules_thinking

    def _read_options(self, own: Json, given: Json) -> None:
        """Lay the call's options over the constructor's."""
        options = own | given
        self.tools = options.get("tools")
        self.tool_choice = options.get("tool_choice")
        self.system = options.get("system")
        self.strict: bool | None = options.get("strict")
        """Whether the arguments of every tool call must fit the tool's schema."""
        self.takes_one_call = options.get("parallel_tool_calls") is False or bool(
            option_of(options, "tool_choice", "disable_parallel_tool_use")
        )
        # A call that requires a tool, as with_structured_output does, has a format of its own.
        is_free = self.tool_choice in (*FREE_CHOICES, "none")
        formats = options if is_free else given
        is_text = option_of(formats, "response_format", "type") == "text"
        self.response_format = None if is_text else formats.get("response_format")

    @property
    def _has_room_to_think(self) -> bool:
        return (self.settings.max_tokens or _MAX_TOKENS) >= _MIN_TOKENS_TO_THINK

    @property
    def tools_need_thinking(self) -> bool:
        return self.extended and self.settings.tool_mode == "native"

    def with_client_tools(self) -> "CallConfig":
        """Return the config for a request with tools of its own, which its history may add."""
        if self.thinking or not self.tools_need_thinking:
            return self
        changed = copy.copy(self)
        changed.thinking = changed.overrules_thinking = True
        return changed

    @property
    def effort(self) -> str | None:
        effort = self.settings.reasoning_effort
        return effort if self.thinking and effort != EFFORT_OFF else None

    @property
    def insists_on_thinking(self) -> bool:
        """Whether the caller asked for thinking, and did not just leave it on."""
        return self._thinking_asked is True

    @property
    def max_tokens(self) -> int:
        default = _MAX_TOKENS_AT_MAX_EFFORT if self.effort == "max" else _MAX_TOKENS
        limits = default, self.model.max_output_tokens, (self.model.context_window or 0) // 2
        return self.settings.max_tokens or min(filter(None, limits))

    def endpoint(self, key: object, token: object) -> Endpoint:
        """Return the endpoint with these credentials, which calls in a row can share."""
        latest = self._endpoint
        if latest is None or latest[:2] != (key, token):
            headers = self.settings.default_headers or {}
            latest = self._endpoint = key, token, Endpoint.create(self.root, key, token, headers)
        return latest[2]

    def prices_in(self, currency: Currency) -> Prices | None:
        """Return the user's own prices or, at DeepSeek, the listed ones. Nothing is guessed."""
        own = self.model.prices
        if own is not None:
            return own if own.get("currency", "USD") == currency else None
        return self.model.list_prices.get(currency) if self.is_official else None

    def is_same_model(self, name: str) -> bool:
        """Return True if a name, such as one in an envelope, means the model being called."""
        if name not in self._same_models:
            self._same_models[name] = self._resolve(name).name == self.model.name
        return self._same_models[name]

    def thinking_field(self, *, on: bool) -> Json | None:
        """Return the request's `thinking` field, or None to leave it to the service."""
        if not on:
            return {"type": "disabled"}
        if self.overrules_thinking:
            return {"type": "enabled"}
        if isinstance(self.settings.thinking, dict):
            return self.settings.thinking
        return {"type": "enabled"} if self.insists_on_thinking else None


def _snapshot(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    own = vars(settings)
    values = {name: own[name] for name in SETTING_NAMES}
    if not overrides.keys().isdisjoint(CREDENTIALS):
        values |= dict.fromkeys(CREDENTIALS)
        values["default_headers"] = without_credentials(own["default_headers"] or {})
    for name in overrides.keys() & SETTING_NAMES:
        is_merged = name in _MERGED and isinstance(overrides[name], Mapping)
        values[name] = {**(values[name] or {}), **overrides[name]} if is_merged else overrides[name]
    for name in _MERGED:
        values[name] = revealed(values[name])
    decides_thinking = "thinking" in overrides and "reasoning_effort" not in overrides
    if decides_thinking and settings.reasoning_effort == EFFORT_OFF:
        values["reasoning_effort"] = None  # the call's word beats the model's
    return validated(Settings, values)


def _extra_fields(settings: Settings) -> Json:
    """Return `extra_body`, with DeepSeek's own two extensions laid over it."""
    given = settings.extra_body or {}
    fields = {name: value for name, value in given.items() if name not in CALL_OPTIONS}
    if settings.title:
        fields["title"] = {"enabled": True}
    elif settings.title is False:
        fields.pop("title", None)
    if settings.safety_check:
        fields["safety_check"] = {"level": settings.safety_check}
    return fields


def _tool_types(tools: object) -> set[str | None]:
    """Return the types of the server tools, and None if there are client tools."""
    if not isinstance(tools, list | tuple):
        return set()
    typed = [tool for tool in tools if type(tool) is not dict or "type" in tool]
    return {*map(server_tool_type, typed), *([None] if len(typed) < len(tools) else [])}


def _thinking_asked(settings: Settings) -> bool | None:
    """Return True or False as the settings ask, or None if they leave it to the model."""
    if settings.reasoning_effort == EFFORT_OFF:
        return False
    if isinstance(settings.thinking, dict):
        return bool(settings.thinking["type"] != "disabled")
    if settings.thinking is None and settings.reasoning_effort:
        return True
    return settings.thinking


def _or_else(value: bool | None, default: bool) -> bool:
    return default if value is None else value


class ConfigCache:
    """Holds a model's latest config, since LangChain asks for it three times in a call.

    It is reused only for the very same objects. Equal ones will not do: `True == 1`, and two
    tenants' extensions may be equal.
    """

    def __init__(self) -> None:
        self._latest: tuple[list[object], str | None, CallConfig] | None = None

    def resolve(self, settings: Settings, given: Mapping[str, Any]) -> CallConfig:
        arguments = {name: value for name, value in given.items() if not is_inert(name, value)}
        own = _own_values(vars(settings))
        containers = [value for value in own if type(value) in (dict, list) and value]
        parts = _parts([*containers, arguments], list(own))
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
