"""Reads TypedDicts as pydantic models, to describe them and to validate them.

LangChain's own conversion forgets `| None` and `total=False`, and fails on `NotRequired`. pydantic
does not know LangChain's way to describe a key, and refuses `typing.TypedDict` on Python 3.11.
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
    cast,
    get_args,
    get_origin,
)

from pydantic import BaseModel, Field, TypeAdapter, create_model, model_validator
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from ..._wire.json import Json

_Models = dict[Any, Any]
"""For each TypedDict, its model."""


def as_model(typed_dict: Any) -> type[BaseModel]:
    models: _Models = {}
    model: type[BaseModel] = _model_of(typed_dict, models)
    model.model_rebuild(force=True, _types_namespace=_by_forward_name(models))
    return model


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    """Return an adapter for any type. A TypedDict in it is validated as a model, into a dict."""
    models: _Models = {}
    adapter: TypeAdapter[Any] = TypeAdapter(_with_models(hint, models))
    adapter.rebuild(_types_namespace=_by_forward_name(models))
    return adapter


def _forward_name(typed_dict: Any) -> str:
    return f"TypedDict{id(typed_dict)}"


def _by_forward_name(models: _Models) -> Json:
    return {_forward_name(typed_dict): model for typed_dict, model in models.items()}


def _model_of(typed_dict: Any, models: _Models) -> Any:
    """Build each class once. One that contains itself is a forward reference until it is done."""
    if typed_dict not in models:
        models[typed_dict] = ForwardRef(_forward_name(typed_dict))
        # A class that is defined in a function cannot find its own name in the module.
        local_names = {known.__name__: known for known in models}
        hints = get_type_hints(typed_dict, localns=local_names, include_extras=True)
        fields: dict[str, Any] = {
            _field_name(key, number): _field(key, hint, typed_dict, models)
            for number, (key, hint) in enumerate(hints.items())
        }
        as_dict: Any = model_validator(mode="after")(cast(Any, _as_dict))
        models[typed_dict] = create_model(
            typed_dict.__name__,
            __doc__=inspect.cleandoc(typed_dict.__doc__ or ""),
            __config__=getattr(typed_dict, "__pydantic_config__", None),
            __validators__={"_as_dict": as_dict},
            **fields,
        )
    return models[typed_dict]


def _field_name(key: str, number: int) -> str:
    """Keep the key, which a union's discriminator may name, unless it is like "_id" or "copy"."""
    is_reserved = key.startswith(("_", "field_", "model_")) or hasattr(BaseModel, key)
    return f"field_{number}" if is_reserved or not key.isidentifier() else key


def _field(key: str, hint: Any, owner: Any, models: _Models) -> tuple[Any, Any]:
    required, notes = key in owner.__required_keys__, list[Any]()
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
            options = options if default is ... else {"default": default}
            options["description"] = description
            hint = Union[hint, None] if default is None else hint  # noqa: UP007
        case [_, *_]:
            hint = Annotated[hint, *notes]
    return hint, Field(alias=key, **options)


def _with_models(hint: Any, models: _Models) -> Any:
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


def _as_dict(model: BaseModel) -> Json:
    """Return the keys that were given, with their validated values."""
    fields = type(model).model_fields
    given = [name for name in fields if name in model.model_fields_set]
    values = {fields[name].alias or name: getattr(model, name) for name in given}
    return values | (model.model_extra or {})
