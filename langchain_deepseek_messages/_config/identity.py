"""What a trace shows of a call, and what an LLM cache knows it by."""

import hashlib
from collections.abc import Mapping
from typing import Any

from .._wire.json import encode
from .arguments import without_secrets
from .call_config import CallConfig
from .fields import names_with
from .settings import SETTING_NAMES, Settings

_ANSWER_DEFAULTS = {
    name: Settings.model_fields[name].default
    for name in sorted(SETTING_NAMES - names_with("delivery", Settings))
}


def traced_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's arguments without secrets, even those that a gateway takes in the body."""
    shown = without_secrets(given)
    for holder in ("extra_body", "model_kwargs"):
        if holder in shown and isinstance(shown[holder], Mapping):
            shown[holder] = traced_arguments(shown[holder])
    return shown


def traced_settings(config: CallConfig, *, thinking: bool) -> dict[str, Any]:
    """Return the main settings as they are sent, with aliases and defaults resolved."""
    return {
        "model": config.model.name,
        "thinking": thinking,
        "reasoning_effort": config.effort if thinking else None,
        "max_tokens": config.max_tokens,
        "temperature": config.settings.temperature,
        "top_p": config.settings.top_p,
    }


def cache_key(config: CallConfig, output_version: str | None) -> str:
    """Return a hash of all that can change the answer, apart from the messages.

    Settings at their default are left out, so that a release which adds one keeps the keys.
    """
    values = vars(config.settings)
    changed = {
        name: values[name] for name, default in _ANSWER_DEFAULTS.items() if values[name] != default
    }
    call = [config.root, output_version, config.tools, config.tool_choice, changed]
    if config.response_format:
        call.append(config.response_format)
    return f"{config.model.name}:{hashlib.sha256(encode(call)).hexdigest()}"
