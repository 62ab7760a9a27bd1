"""What a trace shows of a call, and what an LLM cache knows it by."""

import hashlib
import inspect
import uuid
from contextlib import suppress
from typing import Any

from pydantic import SecretStr

from .._wire.json import encode
from .call_config import CallConfig
from .fields import names_with
from .settings import SETTING_NAMES, Settings

_ANSWER_DEFAULTS = {
    name: Settings.model_fields[name].default
    for name in sorted(SETTING_NAMES - names_with("delivery", Settings))
}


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
    values = vars(config.settings) | {"user_id": _current_user(config.settings.user_id)}
    changed = {
        name: values[name] for name, default in _ANSWER_DEFAULTS.items() if values[name] != default
    }
    call = [config.root, output_version, config.tools, config.tool_choice, changed]
    if config.response_format:
        call.append(config.response_format)
    return f"{config.model.name}:{hashlib.sha256(encode(call)).hexdigest()}"


def _current_user(user_id: object) -> object:
    """Ask a function who the user is. If it cannot say here, no other call may share the key."""
    if not callable(user_id):
        return user_id
    with suppress(Exception):  # the call will raise it
        user = user_id()
        if not inspect.iscoroutine(user):
            return user.get_secret_value() if isinstance(user, SecretStr) else user
        user.close()
    return uuid.uuid4().hex
