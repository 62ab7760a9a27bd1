"""Partial values that a later value replaces when the outputs of a stream are added up.

LangChain joins a stream's outputs with `+`, for the next step of a chain and for a trace. Plain
lists would pile up, and two plain objects under the key `parsed` would raise `TypeError`.
"""

from copy import copy
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from langchain_core.utils.pydantic import is_basemodel_instance


class _Partial:
    __slots__ = ()

    def __add__(self, later: Any) -> Any:
        """Give way. A sum of dicts skips a later None, so a partial is withdrawn by a repeat."""
        return None if later is self else later

    # The caller's class may register its subclasses, and must not hear of ours.
    def __init_subclass__(cls) -> None: ...

    @classmethod
    def __pydantic_init_subclass__(cls) -> None: ...


@lru_cache(maxsize=256)
def _partial_class(kind: type) -> type:
    namespace = {"__slots__": (), "__module__": __name__}
    return type(kind)(kind.__name__, (_Partial, kind), namespace)


def as_partial(value: Any) -> Any:
    """Copy a value into a subclass that gives way in a sum. Return None if it has no parts."""
    kind: type = type(value)
    if kind in (dict, list, str):
        return _partial_class(kind)(value)
    if not (is_basemodel_instance(value) or is_dataclass(value)):
        return None
    partial = copy(value)
    object.__setattr__(partial, "__class__", _partial_class(kind))
    return partial
