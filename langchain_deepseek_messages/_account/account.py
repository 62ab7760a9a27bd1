"""The one owner of what outlives a call."""

from typing import Any

from .._http.endpoint import Endpoint
from .._support.lru import LruCache

_HOUR = 3600
_DAY = 24 * _HOUR
_MAX_ATTACHMENTS = 50_000


class Account:
    """An endpoint and a credential. What one account learns never changes another's request."""

    def __init__(self) -> None:
        self.payloads = LruCache[Any](_MAX_ATTACHMENTS, _DAY)
        """The facts about each attachment, which every turn needs."""
        self.converted_images = LruCache[bytes](32 * 2**20, _HOUR)
        """Their bytes, which few turns need."""


_accounts = LruCache[Account](1000)


def account_of(endpoint: Endpoint) -> Account:
    key = endpoint.root, *endpoint.secrets
    account = _accounts.get(key) or Account()
    _accounts.put(key, account)
    return account
