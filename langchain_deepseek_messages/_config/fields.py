"""How a setting is declared: its default, the forms that it accepts, and its traits."""

from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

Trait = Literal["body", "delivery", "merged", "secret"]
"""
body: The service has a request field of this name, so `extra_body` may give it too.
delivery: It changes how a request travels and not the answer, so it is no part of a cache key.
merged: A call's value is laid over the model's, key by key.
secret: It stays out of reprs, dumps and traces.
"""

Stored = TypeVar("Stored")
Given = TypeVar("Given")

if TYPE_CHECKING:

    class Accepts(Generic[Stored, Given]):
        """Tells a type checker that a field reads as `Stored`, and takes `Given` as well."""

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: Given) -> None: ...

else:

    class Accepts:
        def __class_getitem__(cls, types):
            return types[0]


def setting(default: object, *traits: Trait, **options: Any) -> Any:
    """Declare a field. `options` go to pydantic's `Field`."""
    shown = "secret" not in traits
    return Field(default=default, repr=shown, json_schema_extra={"traits": [*traits]}, **options)


def names_with(trait: Trait, settings: type[BaseModel]) -> frozenset[str]:
    """Return the names of the settings that have a trait."""
    extras: dict[str, Any] = {
        name: field.json_schema_extra or {} for name, field in settings.model_fields.items()
    }
    return frozenset(name for name, extra in extras.items() if trait in extra.get("traits", ()))


def describe(settings: type[BaseModel]) -> str:
    """List the settings for a docstring, since `help()` does not show those of fields."""
    lines = [
        f"        {name}: {' '.join((field.description or '').split())}"
        for name, field in settings.model_fields.items()
    ]
    return "\n".join(["", "    Args:", *lines])
