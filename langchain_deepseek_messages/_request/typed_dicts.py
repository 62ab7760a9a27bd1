"""Reads a TypedDict as a pydantic model.

LangChain's own conversion forgets `| None` and `total=False`, and fails on `NotRequired`. We
validate answers against the schema, so it has to say what the class says.
"""

import inspect
import operator
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel, Field, create_model
from typing_extensions import ReadOnly, get_type_hints, is_typeddict


def as_model(typed_dict: Any, enclosing: tuple[Any, ...] = ()) -> type[BaseModel]:
    hints = get_type_hints(typed_dict, include_extras=True)
    fields: dict[str, Any] = {
        # An alias, because a key may be "_id" or "copy", which a pydantic field may not.
        f"field_{number}": _field(name, hint, typed_dict, (*enclosing, typed_dict))
        for number, (name, hint) in enumerate(hints.items())
    }
    description = inspect.cleandoc(typed_dict.__doc__ or "")
    return create_model(typed_dict.__name__, __doc__=description, **fields)


def _field(name: str, hint: Any, owner: Any, enclosing: tuple[Any, ...]) -> tuple[Any, Any]:
    required, notes = name in owner.__required_keys__, list[Any]()
    while (origin := get_origin(hint)) in (Annotated, NotRequired, ReadOnly, Required):
        hint, *more = get_args(hint)
        notes += more
        required = origin is Required or (required and origin is not NotRequired)
    options: dict[str, Any] = {} if required else {"default_factory": lambda: None}
    hint = _with_models(hint, enclosing)
    match notes:
        case [str(description)]:
            options["description"] = description
        case [default, str(description)]:  # LangChain's convention, with ... for no default
            options = (options if default is ... else {"default": default}) | {
                "description": description
            }
            hint = hint | None if default is None else hint
        case [_, *_]:
            hint = Annotated[hint, *notes]
    return hint, Field(alias=name, **options)


def _with_models(hint: Any, enclosing: tuple[Any, ...]) -> Any:
    if is_typeddict(hint):
        return dict[str, Any] if hint in enclosing else as_model(hint, enclosing)
    origin = get_origin(hint)
    if origin in (None, Annotated, Literal) or not get_args(hint):
        return hint
    arguments = tuple(_with_models(argument, enclosing) for argument in get_args(hint))
    return reduce(operator.or_, arguments) if origin in (Union, UnionType) else origin[arguments]
