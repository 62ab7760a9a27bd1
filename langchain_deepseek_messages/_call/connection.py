"""The endpoint and credential of one call."""

import os

from pydantic import SecretStr

from .._config.call_config import CallConfig
from .._http.endpoint import API_KEY_VARIABLE, Endpoint
from .._http.json_api import JsonApi
from .._http.steps import Flow, Invoke
from ..attachments._files import FilesApi
from ..errors import MissingCredentialError


def connect(config: CallConfig) -> Flow[JsonApi]:
    """Resolve the credential, once."""
    settings = config.settings
    key: object = settings.api_key
    if key is None:
        key = os.environ.get(API_KEY_VARIABLE)
    elif callable(key):
        try:
            key = yield from Invoke(key)
        except Exception as cause:
            problem = f"The api_key function raised {type(cause).__name__}."
            raise MissingCredentialError(problem) from cause
    if isinstance(key, SecretStr):
        key = key.get_secret_value()
    endpoint = Endpoint.create(config.root, key, settings.default_headers or {})
    return JsonApi(endpoint, settings.timeout, settings.max_retries)


def connect_files(config: CallConfig) -> Flow[FilesApi]:
    return FilesApi((yield from connect(config)))
