"""The state in a model's pickle, which every later release must be able to open."""

from typing import Any

from pydantic import BaseModel

from .arguments import DerivedProfile


def storable_state(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Leave out connections and all that is derived, so that no private class is named."""
    fields = _fields(state, model)
    if isinstance(fields["profile"], DerivedProfile):
        fields["profile"] = None
    private = {
        name: value
        for name, value in state["__pydantic_private__"].items()
        if name not in ("_configs", "_pool")
    }
    return {**state, "__dict__": fields, "__pydantic_private__": private}


def restored_state(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Fill in the connections, and the settings that were added after the pickle was made."""
    defaults = model.model_construct()
    fields = vars(defaults) | _fields(state, model)
    private = {**(defaults.__pydantic_private__ or {}), **state["__pydantic_private__"]}
    return {**state, "__dict__": fields, "__pydantic_private__": private}


def _fields(state: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    return {name: value for name, value in state["__dict__"].items() if name in model.model_fields}
