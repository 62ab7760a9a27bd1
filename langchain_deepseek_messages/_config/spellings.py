"""The argument names of `ChatDeepSeek`, `ChatOpenAI` and `ChatAnthropic`, and what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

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
    | {"strict", "structured_output_format"}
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
