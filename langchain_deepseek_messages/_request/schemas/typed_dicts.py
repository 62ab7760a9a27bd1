"""Reads a TypedDict as a pydantic model.

LangChain's own conversion forgets `| None` and `total=False`, and fails on `NotRequired`. We
validate answers against the schema, so it has to say what the class says.
"""

import inspect
from types import UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

from pydantic import BaseModel, Field, create_model
from typing_extensions import ReadOnly, get_type_hints, is_typeddict


def as_model(typed_dict: Any) -> type[BaseModel]:
    models: dict[Any, Any] = {}
    model: type[BaseModel] = _model_of(typed_dict, models)
    namespace = {_reference(known): built for known, built in models.items()}
    model.model_rebuild(force=True, _types_namespace=namespace)
    return model


def _reference(typed_dict: Any) -> str:
    return f"TypedDict{id(typed_dict)}"


def _model_of(typed_dict: Any, models: dict[Any, Any]) -> Any:
    """Build each class once. One that contains itself is a forward reference until it is done."""
    if typed_dict not in models:
        models[typed_dict] = ForwardRef(_reference(typed_dict))
        # A class that is defined in a function cannot find its own name in the module.
        local_names = {known.__name__: known for known in models}
        hints = get_type_hints(typed_dict, localns=local_names, include_extras=True)
        fields: dict[str, Any] = {
            # An alias, because a key may be "_id" or "copy", which a pydantic field may not.
            f"field_{number}": _field(name, hint, typed_dict, models)
            for number, (name, hint) in enumerate(hints.items())
        }
        description = inspect.cleandoc(typed_dict.__doc__ or "")
        models[typed_dict] = create_model(typed_dict.__name__, __doc__=description, **fields)
    return models[typed_dict]


def _field(name: str, hint: Any, owner: Any, models: dict[Any, Any]) -> tuple[Any, Any]:
    required, notes = name in owner.__required_keys__, list[Any]()
    while get_origin(hint) in (Annotated, NotRequired, ReadOnly, Required):
        origin = get_origin(hint)
        hint, *more = get_args(hint)
        notes += more
        required = origin is Required or (required and origin is not NotRequired)
    options: dict[str, Any] = {} if required else {"default_factory": lambda: None}
    hint = _with_models(hint, models)
    match notes:
        case [str(description)]:
            options["description"] = description
        case [default, str(description)]:  # LangChain's convention, with ... for no default
            options = (options if default is ... else {"default": default}) | {
                "description": description
            }
            hint = Union[hint, None] if default is None else hint  # noqa: UP007
        case [_, *_]:
            hint = Annotated[hint, *notes]
    return hint, Field(alias=name, **options)


def _with_models(hint: Any, models: dict[Any, Any]) -> Any:
    if is_typeddict(hint):
        return _model_of(hint, models)
    origin = get_origin(hint)
    if origin in (None, Literal) or not get_args(hint):
        return hint
    if origin is Annotated:
        inner, *notes = get_args(hint)
        notes = [Field(description=note) if isinstance(note, str) else note for note in notes]
        return Annotated[_with_models(inner, models), *notes]
    arguments = tuple(_with_models(argument, models) for argument in get_args(hint))
    return (Union if origin is UnionType else origin)[arguments]
