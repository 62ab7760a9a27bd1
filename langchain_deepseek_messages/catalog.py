"""DeepSeek's models: their names, limits and capabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Required

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

__all__ = ["ModelAlias", "ModelSpec"]

DEFAULT_MODEL = "deepseek-flash"


@with_config(ConfigDict(extra="forbid"))
class ModelSpec(TypedDict, total=False):
    """What the `models` setting can declare about a model, listed or not."""

    context_window: int
    """Tokens of input and output together."""
    max_output_tokens: int
    """The largest `max_tokens` that has an effect."""
    images: bool
    """Whether the model reads images."""


@with_config(ConfigDict(extra="forbid"))
class ModelAlias(TypedDict, total=False):
    """Another name for a model, with the defaults that the name stands for."""

    model: Required[str]
    """The name to send."""
    thinking: bool
    """Whether thinking is on unless the call says otherwise."""
    search: bool
    """The default of PromptCompat's search flag."""


@dataclass(frozen=True, slots=True)
class Model:
    """A model name, resolved. The defaults describe an unlisted model."""

    name: str
    context_window: int | None = None
    max_output_tokens: int | None = None
    images: bool = False
    documents: bool = False
    in_history_updates: bool = False  # of the prompt and of tools, on the official endpoint
    web_tools: bool = True  # DeepSeek's own, and titles
    thinking: bool = True
    search: bool = False


_MODELS = {
    model.name: model
    for model in (
        Model(
            DEFAULT_MODEL, 1_048_576, 393_216, images=True, documents=True, in_history_updates=True
        ),
        Model("deepseek-v4-pro", 1_048_576, 393_216, documents=True, web_tools=False),
    )
}

_ALIASES: dict[str, ModelAlias] = {
    "deepseek-chat": {"model": DEFAULT_MODEL, "thinking": False},
    "deepseek-reasoner": {"model": DEFAULT_MODEL, "thinking": True},
    "deepseek-v4-flash": {"model": DEFAULT_MODEL},
    "deepseek-v4-flash-vision-exp": {"model": DEFAULT_MODEL},
    **{name: {"model": name} for name in _MODELS},
}


class Catalog:
    """The built-in models and aliases, overlaid with a user's."""

    def __init__(
        self,
        models: Mapping[str, ModelSpec] | None = None,
        aliases: Mapping[str, str | ModelAlias] | None = None,
    ) -> None:
        self._specs = {_key(name): spec for name, spec in (models or {}).items()}
        self._aliases: dict[str, ModelAlias] = {
            _key(name): {"model": alias} if isinstance(alias, str) else alias
            for name, alias in (aliases or {}).items()
        }

    def resolve(self, name: str) -> Model:
        """Follow the user's alias, or else ours. An unknown name passes through."""
        own = self._aliases.get(_key(name), {"model": name.strip()})
        built_in = _ALIASES.get(_key(own["model"]), own)
        # An alias to itself is how a user keeps a retired name on the wire.
        target = own["model"] if self._is_pinned(own["model"]) else built_in["model"]
        defaults = built_in | own
        return replace(
            _MODELS.get(built_in["model"]) or Model(target),
            name=target,
            thinking=defaults.get("thinking", True),
            search=defaults.get("search", False),
            **self._specs.get(_key(target), {}),
        )

    def _is_pinned(self, name: str) -> bool:
        alias = self._aliases.get(_key(name))
        return alias is not None and alias["model"] == name


def _key(name: str) -> str:
    return name.strip().lower().removesuffix("[1m]")
