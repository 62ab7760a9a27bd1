"""What becomes of the arguments of `ChatDeepSeek`, `ChatOpenAI` and `ChatAnthropic`.

One that changes the answer, or where data goes, is honoured or refused. Only sampling knobs and
hints are ignored, with a warning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from ..errors import InvalidRequestError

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
    max_output_tokens: InitVar[int | None] = _means("max_tokens")
    anthropic_proxy: InitVar[SecretStr | str | None] = _means("proxy")
    openai_proxy: InitVar[SecretStr | str | None] = _means("proxy")
    stop_sequences: InitVar[Sequence[str] | str | None] = _means("stop")
    user: InitVar[str | None] = _means("user_id")
    # These hold other arguments, or ask for what happens anyway.
    model_kwargs: InitVar[Mapping[str, Any] | None] = _means(None)
    output_config: InitVar[Mapping[str, Any] | None] = _means(None)
    reasoning: InitVar[Mapping[str, Any] | None] = _means(None)
    stream_usage: InitVar[bool | None] = _means(None)


SPELLINGS: dict[str, str] = {
    name: ours for name in PeerSpellings.__annotations__ if (ours := getattr(PeerSpellings, name))
} | {"format": "response_format", "instructions": "system", "output_format": "response_format"}

HOLDERS = ("output_config", "reasoning", "text")
"""Objects in which the peers nest arguments, such as the effort and the format."""

HARMLESS = frozenset(
    {"cache_control", "ls_structured_output_format", "structured_output_format"}
    | {"stream", "stream_options", "stream_usage"}
)
"""These ask for what happens anyway, or are LangChain's own."""

HINTS = {
    "budget_tokens": "Use reasoning_effort.",
    "safety_identifier": "Use user_id.",
    "stream_chunk_timeout": "timeout is the longest wait without progress.",
    **dict.fromkeys(
        (
            *("betas", "disabled_params", "frequency_penalty", "http_socket_options", "include"),
            *("include_response_headers", "logit_bias", "openai_organization", "organization"),
            *("prediction", "presence_penalty", "prompt_cache_options", "seed", "service_tier"),
            *("store", "tiktoken_model_name", "top_k", "use_previous_response_id"),
            *("use_responses_api", "user_profile_id", "verbosity"),
        ),
        "DeepSeek's Messages API has nothing like it.",
    ),
}
"""The arguments that are ignored, each with its advice."""

_ADVICE = {
    ("async_client", "client", "root_async_client", "root_client"): (
        "Pass base_url and api_key, or an httpx client as http_client and http_async_client."
    ),
    ("audio", "modalities"): "DeepSeek writes only text.",
    ("container", "reuse_last_container"): "DeepSeek runs no code. Bind a tool that does.",
    ("context_management", "truncation"): "Use recommended_middleware() or trim_in_steps.",
    ("conversation", "previous_response_id", "prompt"): "Pass the whole history as messages.",
    ("credentials",): "Pass api_key or auth_token, each of which may be a function.",
    ("default_query", "extra_query"): "Pass an http_client and an http_async_client with params.",
    ("function_call", "functions"): "Use bind_tools, with tool_choice.",
    ("inference_geo",): "DeepSeek offers no regions. Set base_url to a host in yours.",
    ("logprobs", "top_logprobs"): "The Messages API has none. Use ChatDeepSeek for this call.",
    ("mcp_servers",): "Load the server's tools with an MCP client, and pass them to bind_tools.",
    ("moderation",): 'Use safety_check="high".',
    ("n",): "A call gives one answer. Use batch, with the input repeated.",
    ("require_finish_signal",): (
        "A reply with no stop reason always raises. Read what came from the error's raw_message."
    ),
    ("web_search_options",): 'Use bind_tools([{"type": "deepseek_web_search"}]).',
}
REFUSED = {name: advice for names, advice in _ADVICE.items() for name in names}
"""The arguments that raise an error, each with what to use instead."""

_USUAL = {"modalities": ["text"], "n": 1, "require_finish_signal": True, "truncation": "disabled"}


def asks_for_nothing(name: str, value: object) -> bool:
    """Return True if a refused argument has a value that describes what happens anyway."""
    return value == _USUAL[name] if name in _USUAL else value in (False, [], {}, "")


def refusal(name: str) -> InvalidRequestError:
    return InvalidRequestError(f"{name} cannot be honoured. {REFUSED[name]}")
