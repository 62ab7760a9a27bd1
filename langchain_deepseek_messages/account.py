"""What `list_models` and `get_balance` return."""

from decimal import Decimal
from typing import Any

from ._api import JsonAnswer

__all__ = ["Balance", "CurrencyBalance", "ModelInfo"]


class ModelInfo(JsonAnswer):
    """A model that the endpoint serves. Only its id is certain to be there."""

    id: str
    owned_by: str | None = None
    name: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    input_modalities: list[str] | None = None
    output_modalities: list[str] | None = None
    effort: dict[str, Any] | None = None
    api_capabilities: dict[str, Any] | None = None


class CurrencyBalance(JsonAnswer):
    """What the account holds in one currency."""

    currency: str | None = None
    total_balance: Decimal | None = None
    granted_balance: Decimal | None = None
    topped_up_balance: Decimal | None = None


class Balance(JsonAnswer):
    """The account's money."""

    is_available: bool | None = None
    """Whether there is enough to make calls."""
    balance_infos: tuple[CurrencyBalance, ...] = ()
