"""The one reader of arguments, whether they go to the constructor, to `bind` or to a call.

It also knows the argument names of `ChatDeepSeek`, `ChatOpenAI` and `ChatAnthropic`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from .._support.reporting import warn
from ..errors import InvalidRequestError, SettingsWarning
from .settings import SETTING_NAMES, Settings, names_with

TOOL_ARGUMENTS = frozenset({"tools", "tool_choice"})
CALL_ARGUMENTS = SETTING_NAMES | TOOL_ARGUMENTS | {"response_format", "strict"}
JSON_MODE = {"type": "json_object"}

CREDENTIALS = ("api_key", "auth_token")
BOUND_CREDENTIALS = "_bound_credentials"
"""The private argument under which a binding lists those of its own."""
BOUND_HEADERS = "_bound_headers"
_BOUND_MARKS = (BOUND_CREDENTIALS, BOUND_HEADERS)

# Read as settings, these cannot contradict our own rules.
_BODY_FIELDS = names_with("body", Settings) | TOOL_ARGUMENTS
_RESERVED_FIELDS = frozenset({"messages", "stream", "system"})


if TYPE_CHECKING:
    from pydantic import BaseModel as _Base
else:
    _Base = object


def _means(setting: str | None) -> Any:
    return setting


class PeerSpellings(_Base):
    """Other names for our settings. A type checker reads these as constructor arguments."""

    model_name: str = _means("model")  # which can be read back, too
    anthropic_api_key: InitVar[SecretStr | str | None] = _means("api_key")
    anthropic_auth_token: InitVar[SecretStr | str | None] = _means("auth_token")
    deepseek_api_key: InitVar[SecretStr | str | None] = _means("api_key")
    openai_api_key: InitVar[SecretStr | str | None] = _means("api_key")
    anthropic_api_url: InitVar[str | None] = _means("base_url")
    api_base: InitVar[str | None] = _means("base_url")
    openai_api_base: InitVar[str | None] = _means("base_url")
    default_request_timeout: InitVar[float | None] = _means("timeout")
    request_timeout: InitVar[float | None] = _means("timeout")
    effort: InitVar[str | None] = _means("reasoning_effort")
    extra_headers: InitVar[Mapping[str, str] | None] = _means("default_headers")
    max_completion_tokens: InitVar[int | None] = _means("max_tokens")
    max_tokens_to_sample: InitVar[int | None] = _means("max_tokens")
    stop_sequences: InitVar[Sequence[str] | str | None] = _means("stop")
    user: InitVar[str | None] = _means("user_id")
    # These hold other arguments, or ask for what happens anyway.
    model_kwargs: InitVar[Mapping[str, Any] | None] = _means(None)
    output_config: InitVar[Mapping[str, Any] | None] = _means(None)
    reasoning: InitVar[Mapping[str, Any] | None] = _means(None)
    stream_usage: InitVar[bool | None] = _means(None)


SPELLINGS: dict[str, str] = {
    name: ours for name in PeerSpellings.__annotations__ if (ours := getattr(PeerSpellings, name))
}

EFFORT_HOLDERS = ("output_config", "reasoning")

# These ask for what happens anyway, or are LangChain's own.
HARMLESS = frozenset(
    {"cache_control", "ls_structured_output_format", "stream", "stream_options", "stream_usage"}
    | {"structured_output_format"}
)
HARMLESS_VALUES = {"n": 1, "parallel_tool_calls": True}

_USE_OWN_CLIENT = "Pass http_client and http_async_client, or set HTTPS_PROXY."
UNSUPPORTED = {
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


_ARGUMENT_NAMES = SETTING_NAMES.union(SPELLINGS, UNSUPPORTED, HARMLESS, EFFORT_HOLDERS)


@dataclass(frozen=True, slots=True)
class CanonicalArguments:
    """Arguments under our own names, and the names of those that have no effect."""

    values: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    def warn_of_ignored(self) -> None:
        for name in self.ignored:
            advice = UNSUPPORTED.get(
                name, "Check its spelling, or put it in extra_body to send it."
            )
            warn(f"{name!r} has no effect. {advice}", SettingsWarning)


def read_arguments(
    given: Mapping[str, Any], known: Collection[str] = CALL_ARGUMENTS
) -> CanonicalArguments:
    """Bring arguments to the `known` names. A value of `None` means unset."""
    values: dict[str, Any] = {}
    in_body: dict[str, Any] = {}
    ignored: list[str] = []
    if all(value is None for value in given.values()):  # as in most calls
        return CanonicalArguments(values, ignored)
    for spelling, value in _flatten(_over_bound(given)).items():
        name = SPELLINGS.get(spelling, spelling)
        if is_inert(name, value):
            continue
        if name in known:
            _set_once(values, name, value, spelling)
        elif (name, value) == ("response_format", JSON_MODE):  # given to the constructor
            in_body[name] = value
        elif name not in HARMLESS_VALUES or value != HARMLESS_VALUES[name]:
            ignored.append(name)
    if in_body:
        values["extra_body"] = {**values.get("extra_body", {}), **in_body}
    _lift_from_extra_body(values, known)
    _lift_from_profile(values)
    return CanonicalArguments(values, ignored + _ignored_options(values))


def is_inert(name: str, value: object) -> bool:
    """Return True if an argument means nothing to the settings."""
    return value is None or name in HARMLESS or (name[:1] == "_" and name not in _BOUND_MARKS)


def _over_bound(given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay a call's headers over the bound ones, and let its credential replace theirs."""
    rest = {name: value for name, value in given.items() if value is not None}
    bound, headers = rest.pop(BOUND_CREDENTIALS, ()), rest.pop(BOUND_HEADERS, {})
    own_headers = rest.pop("default_headers", {}) if headers else {}
    own_headers = {} if own_headers == headers else own_headers
    if any(SPELLINGS.get(name, name) in CREDENTIALS for name in rest.keys() - bound):
        rest = {name: value for name, value in rest.items() if name not in bound}
        headers = without_credentials(headers)
    return (
        rest | {"default_headers": {**headers, **own_headers}} if headers or own_headers else rest
    )


def without_credentials(headers: Mapping[str, str]) -> dict[str, str]:
    ours = ("authorization", "x-api-key")
    return {name: value for name, value in headers.items() if name.strip().lower() not in ours}


def _set_once(values: dict[str, Any], name: str, value: object, spelling: str) -> None:
    earlier = values.setdefault(name, value)
    if earlier is not value and earlier != value:
        raise InvalidRequestError(f"{name} is given twice, once as {spelling}. Give it once.")


def _flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """Unpack `model_kwargs`, and the objects in which the peers nest the effort."""
    flat = dict(given)
    body = {}
    for name, value in (flat.pop("model_kwargs", None) or {}).items():
        if name in _ARGUMENT_NAMES:
            flat[name] = value
        else:
            body[name] = value  # as in the peers, the rest are request fields
    if body:
        flat["extra_body"] = body | dict(flat.get("extra_body") or {})
    for holder in EFFORT_HOLDERS:
        if isinstance(flat.get(holder), Mapping):
            flat |= flat.pop(holder)
    return flat


def _lift_from_extra_body(values: dict[str, Any], known: Collection[str]) -> None:
    """Move the fields of `extra_body` that are settings out of it."""
    if not isinstance(values.get("extra_body"), Mapping):
        return
    body = values["extra_body"] = dict(values["extra_body"])
    if reserved := body.keys() & _RESERVED_FIELDS:
        raise InvalidRequestError(f"extra_body cannot set {min(reserved)!r}.")
    match body.get("output_config"):
        case {"effort": effort, **rest}:
            body |= {"reasoning_effort": effort, "output_config": rest}
            if not rest:
                del body["output_config"]
    for spelling in list(body):
        name = "stop" if spelling == "stop_sequences" else spelling  # the service's own name
        if name in _BODY_FIELDS and name in known:
            value = body.pop(spelling)
            if value is not None:
                values[name] = value


def _lift_from_profile(values: dict[str, Any]) -> None:
    """Read the settings that a profile states, as `ChatAnthropic` does."""
    profile = values.get("profile")
    if isinstance(profile, DerivedProfile):
        del values["profile"]  # it describes the model that it was derived from
    elif isinstance(profile, Mapping):
        for name in SETTING_NAMES & profile.keys():
            if name.startswith("mid_conversation_"):
                values.setdefault(name, profile[name])


def _ignored_options(values: dict[str, Any]) -> list[str]:
    """Take out a format that asks for nothing, and name the options that have no effect."""
    ignored = []
    match values.get("response_format"):
        case {"type": "text"}:
            ignored.append("response_format")
            del values["response_format"]
    match values.get("thinking"):
        case {"budget_tokens": int()}:
            ignored.append("budget_tokens")
    match values.get("tool_choice"):
        case {"disable_parallel_tool_use": True}:
            ignored.append("parallel_tool_calls")
    return ignored


class DerivedProfile(dict[str, Any]):
    """A profile that was worked out from the settings, and that the user did not give."""
