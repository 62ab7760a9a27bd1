"""The service's other routes: token counts, the model list and the balance."""

import httpx

from .._account.api import Api, JsonAnswer
from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._wire.json import Json, encode
from ..account import Balance, ModelInfo
from ..errors import DeepSeekError, NotFoundError
from .connection import connect

_COUNTED_FIELDS = (
    "model",
    "system",
    "messages",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
)


class _TokenCount(JsonAnswer):
    input_tokens: int


class _ModelList(JsonAnswer):
    data: list[ModelInfo]


def count_tokens(api: Api, body: Json) -> Flow[int]:
    url = f"{api.endpoint.root}/messages/count_tokens"
    content = encode({name: body[name] for name in _COUNTED_FIELDS if name in body})
    api = api.with_header("content-type", "application/json")
    try:
        count = yield from api.call("token count", "POST", url, _TokenCount, content=content)
    except DeepSeekError as cause:
        if cause.status_code not in (404, 405):
            raise
        raise NotFoundError(
            "This endpoint cannot count tokens for this model; DeepSeek does not document the "
            "route. get_num_tokens_from_messages gives an estimate offline.",
            status_code=cause.status_code,
            request_id=cause.request_id,
        ) from cause
    return count.input_tokens


def list_models(config: CallConfig) -> Flow[list[ModelInfo]]:
    api = yield from _connect_with_bearer(config)
    url = f"{_beside_anthropic(config.root)}/models"
    return (yield from api.call("model list", "GET", url, _ModelList)).data


def get_balance(config: CallConfig) -> Flow[Balance]:
    api = yield from _connect_with_bearer(config)
    url = f"{_beside_anthropic(config.root).removesuffix('/v1')}/user/balance"
    return (yield from api.call("balance request", "GET", url, Balance))


def _beside_anthropic(root: str) -> str:
    """Drop a final `/anthropic/v1` from the path alone: a host may be called `anthropic`."""
    url = httpx.URL(root)
    path = url.raw_path.decode()
    return root.removesuffix(path) + path.removesuffix("/anthropic/v1")


def _connect_with_bearer(config: CallConfig) -> Flow[Api]:
    api = yield from connect(config)
    headers = api.endpoint.headers
    bearer = headers.get("authorization") or f"Bearer {headers['x-api-key']}"
    return api.with_header("authorization", bearer)
