"""The model's settings, each declared with its default, its accepted forms and its traits."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import httpx
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from .._http.endpoint import resolve_root
from .._http.environment import proxy_url
from .._http.failures import classes_named
from ..attachments import AttachmentPolicy
from ..catalog import DEFAULT_MODEL, Currency, ModelAlias, ModelSpec
from ..errors import InvalidRequestError
from ..extensions import RequestExtension

Trait = Literal["body", "delivery", "merged", "secret"]
"""
body: The service has a request field of this name, so `extra_body` may give it too.
delivery: It changes how a request travels and not the answer, so it is no part of a cache key.
merged: A call's value is laid over the model's, key by key.
secret: It stays out of reprs, dumps and traces.
"""

Stored = TypeVar("Stored")
Given = TypeVar("Given")

M = TypeVar("M", bound=BaseModel)
SystemUpdates = Literal["replace", "append"]

Effort = Literal["low", "high", "max", "off", "none", "minimal", "medium", "xhigh", "ultra"]
Timeout = float | tuple[float | None, ...] | httpx.Timeout | None

EFFORT_LEVELS = ("low", "high", "max")
EFFORT_OFF = "off"
_EFFORT_ALIASES = {
    "none": EFFORT_OFF,
    "minimal": "low",
    "medium": "high",
    "xhigh": "high",
    "ultra": "max",
}


if TYPE_CHECKING:

    class Accepts(Generic[Stored, Given]):
        """Tells a type checker that a field reads as `Stored`, and takes `Given` as well."""

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: Given) -> None: ...

else:

    class Accepts:
        def __class_getitem__(cls, types):
            return types[0]


def setting(default: object, *traits: Trait, **options: Any) -> Any:
    """Declare a field. `options` go to pydantic's `Field`."""
    shown = "secret" not in traits
    return Field(default=default, repr=shown, json_schema_extra={"traits": [*traits]}, **options)


def names_with(trait: Trait, settings: type[BaseModel]) -> frozenset[str]:
    """Return the names of the settings that have a trait."""
    extras: dict[str, Any] = {
        name: field.json_schema_extra or {} for name, field in settings.model_fields.items()
    }
    return frozenset(name for name, extra in extras.items() if trait in extra.get("traits", ()))


def describe(settings: type[BaseModel]) -> str:
    """List the settings for a docstring, since `help()` does not show those of fields."""
    lines = [
        f"        {name}: {' '.join((field.description or '').split())}"
        for name, field in settings.model_fields.items()
    ]
    return "\n".join(["", "    Args:", *lines])


class Settings(BaseModel):
    """The fields of `ChatDeepSeekMessages`. Each call works on a validated copy of them."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )

    model: str = setting(DEFAULT_MODEL, "body", min_length=1)
    """A model name or alias. Unknown names are sent as they are."""

    api_key: SecretStr | str | Callable[[], Any] | None = setting(None, "delivery", "secret")
    """The key, or a function that returns it, once per call. Defaults to `DEEPSEEK_API_KEY`."""

    auth_token: SecretStr | str | Callable[[], Any] | None = setting(None, "delivery", "secret")
    """Like `api_key`, but sent as `Authorization: Bearer`, which some hosts require."""

    base_url: str | None = None
    """Defaults to `DEEPSEEK_MESSAGES_BASE_URL`, or else `https://api.deepseek.com/anthropic`."""

    thinking: bool | dict[str, Any] | None = setting(None, "body")
    """`True`, `False`, or Anthropic's dict. Unset, it is on, unless `max_tokens` is under 1,024."""

    reasoning_effort: Accepts[str | None, Effort | None] = setting(None, "body")
    """`low`, `high` or `max`. `off` and `none` turn thinking off."""

    max_tokens: int | None = setting(None, "body", ge=1)
    """The output limit, thinking included. Unset: 65,536, or 131,072 at `max` effort, as fits."""

    temperature: float | None = setting(None, "body")
    """From 0 to 2. The service ignores it while thinking."""

    top_p: float | None = setting(None, "body")
    """Above 0, up to 1."""

    stop: Accepts[list[str] | None, Sequence[str] | str | None] = setting(None, "body")
    """Up to 16 stop sequences."""

    user_id: str | Callable[[], Any] | None = setting(None, "body")
    """Separates your users' caches and moderation: an id, or a function that returns it."""

    title: bool | None = None
    """Asks for a title for the conversation, in `response_metadata["title"]`. Flash only."""

    safety_check: Literal["low", "high"] | None = None
    """How strictly DeepSeek reviews the input and the reply. Unset means its default, `low`."""

    timeout: Accepts[float, Timeout] = setting(300.0, "delivery", gt=0, le=86_400)
    """The longest wait without progress, in seconds. A whole reply must come within it."""

    max_retries: Accepts[int, int | None] = setting(2, "delivery", ge=0)
    """How often to repeat a request after a transient failure, until the answer is shown."""

    outage_timeout: float | None = setting(None, "delivery", ge=0)
    """Seconds for which any call waits out an outage. Unset, only a batch or a queue does."""

    max_concurrent_requests: int | None = setting(None, "delivery", ge=1)
    """A fixed cap on this process's requests in flight. Unset, the limit is learned from 429s."""

    reply_mode: Literal["stream", "whole"] = setting("stream", "delivery")
    """`whole` asks for one JSON body when nobody watches the tokens, which costs far less CPU."""

    warm_prefix: bool = setting(False, "delivery")
    """Of concurrent calls that share a long prefix, two go first so that the rest hit the cache."""

    max_corrections: int = setting(1, ge=0)
    """How often an unusable reply is sent back to the model with the reason. 0 turns that off."""

    default_headers: Accepts[dict[str, str] | None, Mapping[str, str] | None] = setting(
        None, "delivery", "merged", "secret", exclude=True
    )
    """Headers for every request. They are kept out of traces and `dumps`."""

    extra_body: dict[str, Any] | None = setting(None, "merged")
    """More top-level fields for every request."""

    proxy: SecretStr | str | None = setting(None, "delivery", "secret", exclude=True)
    """The URL of an HTTP(S) or SOCKS5 proxy. Unset, `HTTPS_PROXY` and its kin apply."""

    http_client: Accepts[httpx.Client | None, Any] = setting(
        None, "delivery", "secret", exclude=True
    )
    """Your own httpx or httpx2 client for sync calls. It is never closed."""

    http_async_client: Accepts[httpx.AsyncClient | None, Any] = setting(
        None, "delivery", "secret", exclude=True
    )
    """Your own httpx or httpx2 client for async calls. It is never closed."""

    http_backend: Literal["httpx", "aiohttp"] = setting("httpx", "delivery")
    """What async calls use. `aiohttp` costs less CPU, and needs the extra of that name."""

    mid_conversation_system_messages: bool | None = None
    """Whether the endpoint takes system turns. Unset, it is on only for Flash at DeepSeek."""

    mid_conversation_tools: bool | None = None
    """Whether the endpoint takes tool additions. Unset, it is on only for Flash at DeepSeek."""

    system_updates: SystemUpdates | None = None
    """Whether a later system message adds to the prompt or replaces it. Unset, it adds."""

    history_policy: Literal["repair", "strict"] = "repair"
    """Whether a history that the service would refuse is repaired, or raises an error."""

    tool_mode: Literal["native", "prompt"] = "native"
    """`prompt` describes tools and reads calls as text, for backends that drop `tools`."""

    attachments: Accepts[AttachmentPolicy, AttachmentPolicy | Mapping[str, Any] | None] = setting(
        AttachmentPolicy(), exclude=True
    )
    """How images and documents are sent: a policy, or a dict of its fields."""

    request_extensions: list[RequestExtension] = setting([], "delivery", exclude=True)
    """Functions that add top-level fields to each request."""

    models: dict[str, ModelSpec] = setting({})
    """Limits, image support and prices by model name, to add to the catalog or override it."""

    currency: Currency = setting("USD", "delivery")
    """The currency of `response_metadata["cost"]`: `USD` or `CNY`."""

    aliases: dict[str, str | ModelAlias] = setting({})
    """Your own names for models."""

    streaming: bool = setting(False, "delivery")
    """True makes `invoke` fire token callbacks. An explicit False makes `stream` yield once."""

    @field_validator("api_key", "auth_token")
    @classmethod
    def _hide_key(cls, key: object) -> object:
        return SecretStr(key) if isinstance(key, str) else key

    @field_validator("proxy")
    @classmethod
    def _read_proxy(cls, proxy: SecretStr | str | None) -> SecretStr | None:
        url = proxy.get_secret_value() if isinstance(proxy, SecretStr) else proxy
        return SecretStr(proxy_url(url.strip(), "proxy")) if url else None

    @field_validator("http_client", "http_async_client", mode="wrap")
    @classmethod
    def _take_httpx2(
        cls, client: object, check: Callable[[object], object], info: ValidationInfo
    ) -> object:
        if client is not None and info.data.get("proxy"):
            raise ValueError("it would bypass `proxy`, so set the proxy on the client instead")
        kinds = classes_named("Client" if info.field_name == "http_client" else "AsyncClient")
        return client if isinstance(client, kinds) else check(client)

    @field_validator("base_url", mode="before")
    @classmethod
    def _check_base_url(cls, url: object) -> str | None:
        if not url:
            return None
        resolve_root(str(url))
        return str(url)

    @field_validator("thinking")
    @classmethod
    def _check_thinking(cls, thinking: object) -> object:
        if not isinstance(thinking, dict):
            return thinking
        kind = str(thinking.get("type", "enabled")).strip().lower()
        if kind not in ("enabled", "adaptive", "disabled"):
            raise ValueError('its type must be "enabled", "adaptive" or "disabled"')
        return {**thinking, "type": kind}

    @field_validator("reasoning_effort")
    @classmethod
    def _resolve_effort(cls, effort: str | None) -> str | None:
        if effort is None:
            return None
        effort = effort.strip().lower()
        effort = _EFFORT_ALIASES.get(effort, effort)
        if effort not in (*EFFORT_LEVELS, EFFORT_OFF):
            raise ValueError('it must be "low", "high", "max" or "off"')
        return effort

    @field_validator("stop", mode="before")
    @classmethod
    def _list_stops(cls, stop: object) -> object:
        stops = [stop] if isinstance(stop, str) else stop
        return [item for item in stops if item] if isinstance(stops, list | tuple) else stops

    @field_validator("timeout", mode="before")
    @classmethod
    def _read_timeout(cls, timeout: object) -> object:
        """Take the read time-out from httpx's forms, since it is the nearest to ours."""
        if isinstance(timeout, tuple) and len(timeout) > 1:
            return timeout[1] or cls.model_fields["timeout"].default
        if hasattr(timeout, "read"):
            return timeout.read or cls.model_fields["timeout"].default
        return timeout

    @field_validator("currency", mode="before")
    @classmethod
    def _read_currency(cls, name: object) -> object:
        return name.strip().upper() if isinstance(name, str) else name

    @field_validator("http_backend")
    @classmethod
    def _check_backend(cls, backend: str) -> str:
        if backend == "aiohttp" and find_spec("aiohttp") is None:
            raise ValueError("install langchain-deepseek-messages with its `aiohttp` extra")
        return backend

    @field_validator("title", mode="before")
    @classmethod
    def _read_title(cls, title: object) -> object:
        return title.get("enabled") if isinstance(title, Mapping) else title

    @field_validator("safety_check", mode="before")
    @classmethod
    def _read_safety_check(cls, check: object) -> object:
        level = check.get("level") if isinstance(check, Mapping) else check
        return level.strip().lower() if isinstance(level, str) else level

    @field_validator(
        "system_updates", "history_policy", "tool_mode", "reply_mode", "http_backend", mode="before"
    )
    @classmethod
    def _ignore_case(cls, word: object) -> object:
        return word.strip().lower() if isinstance(word, str) else word


SETTING_NAMES = frozenset(Settings.model_fields)


def validated(shape: type[M], values: Mapping[str, Any]) -> M:
    """Validate, naming the bad field but never its value, which might be a key."""
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise InvalidRequestError(f"Bad {problem['loc'][0]}: {problem['msg']}.") from None
