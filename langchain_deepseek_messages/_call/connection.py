"""Finds out who makes a call: its credential, its account and its user."""

import os

from pydantic import SecretStr

from .._account.account import accounts
from .._account.api import Api
from .._config.call_config import CallConfig
from .._flow.steps import Flow, Invoke
from .._http.endpoint import API_KEY_VARIABLE
from ..attachments._files import FilesApi
from ..errors import DeepSeekError, InvalidRequestError, MissingCredentialError


def connect(config: CallConfig) -> Flow[Api]:
    settings = config.settings
    key = yield from _value_of(settings.api_key, "the key", MissingCredentialError)
    token = yield from _value_of(settings.auth_token, "the key", MissingCredentialError)
    if settings.api_key is None and settings.auth_token is None:
        key = os.environ.get(API_KEY_VARIABLE)
    endpoint = config.endpoint(key, token)
    return Api(endpoint, accounts.of(endpoint), settings.timeout, settings.max_retries)


def connect_files(config: CallConfig) -> Flow[FilesApi]:
    return FilesApi((yield from connect(config)))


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
