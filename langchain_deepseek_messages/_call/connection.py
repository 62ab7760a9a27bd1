"""The endpoint and credential of one call."""

import os

from pydantic import SecretStr

from .._config.call_config import CallConfig
from .._flow.steps import Flow, Invoke
from .._http.endpoint import API_KEY_VARIABLE, Endpoint
from .._http.json_api import JsonApi
from ..attachments._files import FilesApi
from ..errors import MissingCredentialError


def connect(config: CallConfig) -> Flow[JsonApi]:
    """Resolve the credential, once."""
    settings = config.settings
    key, token = (yield from _secret(settings.api_key)), (yield from _secret(settings.auth_token))
    if settings.api_key is None and settings.auth_token is None:
        key = os.environ.get(API_KEY_VARIABLE)
    endpoint = Endpoint.create(config.root, key, token, settings.default_headers or {})
    return JsonApi(endpoint, settings.timeout, settings.max_retries)


def _secret(given: object) -> Flow[object]:
    if callable(given):
        try:
            given = yield from Invoke(given)
        except Exception as cause:
            problem = f"The function that gives the key raised {type(cause).__name__}."
            raise MissingCredentialError(problem) from cause
    return given.get_secret_value() if isinstance(given, SecretStr) else given


def connect_files(config: CallConfig) -> Flow[FilesApi]:
    return FilesApi((yield from connect(config)))
