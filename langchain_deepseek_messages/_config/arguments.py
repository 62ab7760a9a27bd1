"""Reads constructor and call arguments as the peers spell them."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import SecretStr

from ..errors import InvalidRequestError, SettingsWarning
from .settings import SETTING_NAMES

TOOL_ARGUMENTS = frozenset({"tools", "tool_choice"})

_SPELLINGS = {
    "model_name": "model",
    "anthropic_api_key": "api_key",
    "anthropic_auth_token": "api_key",
    "auth_token": "api_key",
    "deepseek_api_key": "api_key",
    "openai_api_key": "api_key",
    "anthropic_api_url": "base_url",
    "api_base": "base_url",
    "openai_api_base": "base_url",
    "default_request_timeout": "timeout",
    "request_timeout": "timeout",
    "effort": "reasoning_effort",
    "extra_headers": "default_headers",
    "max_completion_tokens": "max_tokens",
    "max_tokens_to_sample": "max_tokens",
    "stop_sequences": "stop",
    "user": "user_id",
}
# Body fields that are also settings. Read as settings, they cannot contradict our own rules.
_BODY_SETTINGS = TOOL_ARGUMENTS | {
    *("max_tokens", "model", "reasoning_effort", "stop", "stop_sequences"),
    *("temperature", "thinking", "top_p", "user_id"),
}
# These ask for what happens anyway, or are LangChain's own.
_HARMLESS = frozenset(
    {"cache_control", "ls_structured_output_format", "stream", "stream_options", "stream_usage"}
    | {"strict", "structured_output_format"}
)
_HARMLESS_VALUES = {"n": 1, "parallel_tool_calls": True}
_USE_OWN_CLIENT = "Pass http_client and http_async_client, or set HTTPS_PROXY."
_UNSUPPORTED = {
    **dict.fromkeys(("anthropic_proxy", "openai_proxy"), _USE_OWN_CLIENT),
    **dict.fromkeys(("format", "response_format"), "Use with_structured_output or ToolStrategy."),
    "budget_tokens": "Use reasoning_effort.",
    "parallel_tool_calls": "DeepSeek cannot turn parallel calls off.",
    "stream_chunk_timeout": "timeout is the longest wait without progress.",
    "system": "Use a SystemMessage.",
    **dict.fromkeys(
        (
            *("betas", "container", "context_management", "default_query", "disabled_params"),
            *("frequency_penalty", "include", "include_response_headers", "inference_geo"),
            *("logit_bias", "logprobs", "mcp_servers", "n", "organization", "presence_penalty"),
            *("reuse_last_container", "seed", "service_tier", "store", "tiktoken_model_name"),
            *("top_k", "top_logprobs", "truncation", "use_previous_response_id"),
            *("use_responses_api", "verbosity"),
        ),
        "DeepSeek's Messages API has nothing like it.",
    ),
}

SECRET_ARGUMENTS = frozenset(
    {"api_key", "default_headers", "http_client", "http_async_client", "model_kwargs"}
    | {name for name, ours in _SPELLINGS.items() if ours in ("api_key", "default_headers")}
)


def with_hidden_key(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap a key, however it is spelled, so that no repr or dump of the arguments shows it."""
    return {
        name: SecretStr(value)
        if isinstance(value, str) and _SPELLINGS.get(name, name) == "api_key"
        else value
        for name, value in arguments.items()
    }


def read_arguments(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return the arguments under our names. `None` means unset; what has no effect warns."""
    arguments: dict[str, Any] = {}
    for spelling, value in _flatten(given).items():
        name = _SPELLINGS.get(spelling, spelling)
        if value is None or name in _HARMLESS or name.startswith("_"):
            continue
        if name not in known:
            _warn_of(name, value)
        elif (earlier := arguments.setdefault(name, value)) is not value and earlier != value:
            raise InvalidRequestError(f"{name} is given twice, once as {spelling}. Give it once.")
    _lift_body_settings(arguments, known)
    match arguments.get("thinking"):
        case {"budget_tokens": int(budget)}:
            _warn_of("budget_tokens", budget)
    match arguments.get("tool_choice"):
        case {"disable_parallel_tool_use": True}:
            _warn_of("parallel_tool_calls", False)
    return arguments


def _flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """Unpack `model_kwargs`, and the objects in which the peers nest the effort."""
    flat = dict(given)
    body = {}
    for name, value in (flat.pop("model_kwargs", None) or {}).items():
        is_argument = name in SETTING_NAMES or name in _SPELLINGS or name in _UNSUPPORTED
        if is_argument or name in _HARMLESS or name in ("output_config", "reasoning"):
            flat[name] = value
        else:
            body[name] = value  # as in the peers, the rest are request fields
    if body:
        flat["extra_body"] = body | dict(flat.get("extra_body") or {})
    for holder in ("output_config", "reasoning"):
        if isinstance(flat.get(holder), Mapping):
            flat |= flat.pop(holder)
    return flat


def _lift_body_settings(arguments: dict[str, Any], known: Collection[str]) -> None:
    if not isinstance(arguments.get("extra_body"), Mapping):
        return
    body = arguments["extra_body"] = dict(arguments["extra_body"])
    if reserved := body.keys() & {"messages", "system", "stream"}:
        raise InvalidRequestError(f"extra_body cannot set {min(reserved)!r}.")
    match body.get("output_config"):
        case {"effort": effort, **rest}:
            body |= {"reasoning_effort": effort, "output_config": rest}
            if not rest:
                del body["output_config"]
    for spelling in _BODY_SETTINGS & body.keys():
        name = _SPELLINGS.get(spelling, spelling)
        if name in known and (value := body.pop(spelling)) is not None:
            arguments[name] = value


def _warn_of(name: str, value: object) -> None:
    if name in _HARMLESS_VALUES and value == _HARMLESS_VALUES[name]:
        return
    advice = _UNSUPPORTED.get(name, "Check its spelling, or put it in extra_body to send it.")
    warnings.warn(f"{name!r} has no effect. {advice}", SettingsWarning, stacklevel=2)
