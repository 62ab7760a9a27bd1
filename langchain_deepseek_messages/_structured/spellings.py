"""Finds the keys that a pydantic class takes, but that its JSON Schema does not show."""

from collections.abc import Iterator
from typing import Any, get_args

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import AliasChoices, AliasPath, BaseModel


def other_spellings(root: type | None) -> dict[str, set[str]]:
    """Map the name of each field of a class, and of those in it, to the keys that can fill it."""
    spellings: dict[str, set[str]] = {}
    seen: set[type] = set()
    pending: list[Any] = [root]
    while pending:
        kind = pending.pop()
        pending.extend(get_args(kind))
        if isinstance(kind, type) and is_basemodel_subclass(kind) and kind not in seen:
            seen.add(kind)
            for name, keys, annotation in _fields(kind):
                pending.append(annotation)
                for shown in {name, *keys}:
                    spellings.setdefault(shown, set()).update(keys)
    return spellings


def _fields(model: Any) -> Iterator[tuple[str, set[str], Any]]:
    """Yield each field's name, the keys that can fill it, and its type."""
    if not issubclass(model, BaseModel):  # pydantic 1
        by_name = model.__config__.allow_population_by_field_name
        for name, old in model.__fields__.items():
            yield name, {old.alias, name if by_name else old.alias}, old.outer_type_
        return
    config = model.model_config
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    for name, field in model.model_fields.items():
        keys = _first_keys(field.validation_alias or name)
        yield name, keys | {name} if by_name else keys, field.annotation


def _first_keys(alias: str | AliasPath | AliasChoices) -> set[str]:
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return {choice if isinstance(choice, str) else str(choice.path[0]) for choice in choices}
