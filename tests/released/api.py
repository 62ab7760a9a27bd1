"""Describes the public API as plain data, so that a release can be compared with later code."""

import importlib
import inspect

from pydantic import BaseModel

PACKAGE = "langchain_deepseek_messages"
REQUIRED = "<required>"


def describe_module(module_name, names):
    module = importlib.import_module(module_name)
    return {name: describe(getattr(module, name)) for name in names if hasattr(module, name)}


def describe(value):
    if inspect.isclass(value):
        return _describe_class(value)
    return {"parameters": _parameters(value)} if inspect.isfunction(value) else {}


def _describe_class(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGE)]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    described = {
        "bases": [base.__name__ for base in cls.__mro__ if _is_public_error(base)],
        "members": {name: describe(getattr(cls, name, None)) for name in sorted(names)},
    }
    if issubclass(cls, BaseModel):
        own = {name for base in ours for name in inspect.get_annotations(base)}
        fields = {name: field for name, field in cls.model_fields.items() if name in own}
        return described | {"settings": {name: _default(field) for name, field in fields.items()}}
    if issubclass(cls, dict):
        return described | {"settings": dict.fromkeys(cls.__annotations__, "")}
    return described | describe(cls.__init__)


def _is_public_error(cls):
    return issubclass(cls, BaseException) and not cls.__name__.startswith("_")


def _default(field):
    if field.is_required():
        return REQUIRED
    default = field.get_default(call_default_factory=True)
    return type(default).__name__ if isinstance(default, BaseModel) else repr(default)


def _parameters(function):
    return [
        f"{name} {given.kind.name} {REQUIRED if given.default is given.empty else given.default!r}"
        for name, given in inspect.signature(function).parameters.items()
    ]


def breaks(released, current, path=""):
    """Yield each thing that a program written against `released` could no longer do."""
    for name, old in released.items():
        here, new = f"{path}/{name}", current.get(name)
        if new is None:
            yield f"{here} is gone"
        elif isinstance(old, dict):
            yield from breaks(old, new, here)
        elif not _is_compatible(name, old, new):
            yield f"{here} was {old}, and is {new}"


def _is_compatible(name, old, new):
    if name == "bases":
        return set(old) <= set(new)
    if name != "parameters":
        return old == new
    positional = [parameter for parameter in old if " POSITIONAL" in parameter]
    added = [parameter for parameter in new if parameter not in old and " VAR_" not in parameter]
    return (
        set(old) <= set(new)
        and new[: len(positional)] == positional
        and not any(REQUIRED in parameter for parameter in added)
    )
