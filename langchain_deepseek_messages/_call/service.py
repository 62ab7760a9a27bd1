"""Connects to an account, and calls its other routes: token counts, models and the balance."""

import os

import httpx
from pydantic import SecretStr

from .._api import Api, JsonAnswer, accounts
from .._config.call_config import CallConfig
from .._flow.steps import Flow, Invoke
from .._http.endpoint import API_KEY_VARIABLE, check_default_route
from .._wire.json import Json, encode
from ..account import Balance, ModelInfo
from ..attachments._files import FilesApi
from ..errors import DeepSeekError, InvalidRequestError, MissingCredentialError, NotFoundError
from .billing import Bill

_COUNTED_FIELDS = (
    "model",
    "system",
    "messages",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
)


def connect(config: CallConfig) -> Flow[Api]:
    settings = config.settings
    if not config.has_base_url:
        check_default_route()
    key = yield from _value_of(settings.api_key, "the key", MissingCredentialError)
    token = yield from _value_of(settings.auth_token, "the key", MissingCredentialError)
    if not config.has_credential:
        key = os.environ.get(API_KEY_VARIABLE)
    endpoint = config.endpoint(key, token)
    account = accounts.of(endpoint)
    return Api(endpoint, account, settings.timeout, settings.max_retries, settings.outage_timeout)


def connect_files(config: CallConfig) -> Flow[FilesApi]:
    return FilesApi((yield from connect(config)), Bill(config))


def find_user_id(config: CallConfig) -> Flow[str | None]:
    user_id = yield from _value_of(config.settings.user_id, "user_id", InvalidRequestError)
    return None if user_id is None else str(user_id)


def _value_of(given: object, name: str, failure: type[DeepSeekError]) -> Flow[object]:
    if callable(given):
        try:
            given = yield from Invoke(given)
        except Exception as cause:
            problem = f"The function that gives {name} raised {type(cause).__name__}."
            raise failure(problem) from cause
    return given.get_secret_value() if isinstance(given, SecretStr) else given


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
