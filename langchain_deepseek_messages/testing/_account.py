"""The emulator's model list and balance."""

import httpx

from .._wire.json import Json
from ..catalog import Catalog
from ._wire import Outgoing, RejectedError, json_response


def account_response(request: httpx.Request, route: str, balance: str) -> Outgoing:
    if not request.headers.get("authorization", "").startswith("Bearer "):
        raise RejectedError("Authentication Fails", 401)
    if route == "models":
        models = [_describe(name) for name in ("deepseek-flash", "deepseek-v4-pro")]
        return json_response({"object": "list", "data": models})
    amounts = {"total_balance": balance, "granted_balance": "0.00", "topped_up_balance": balance}
    infos = [{"currency": "USD", **amounts}]
    return json_response({"is_available": float(balance) > 0, "balance_infos": infos})


def _describe(name: str) -> Json:
    model = Catalog().resolve(name)
    return {
        "id": name,
        "object": "model",
        "owned_by": "deepseek",
        "context_window": model.context_window,
        "max_output_tokens": model.max_output_tokens,
        "input_modalities": ["text", "image"] if model.images else ["text"],
        "output_modalities": ["text"],
    }
