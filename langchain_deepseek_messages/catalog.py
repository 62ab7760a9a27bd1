"""DeepSeek's models: their names, limits, capabilities and prices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Literal, Required, cast

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

__all__ = ["ModelAlias", "ModelSpec", "Prices"]

DEFAULT_MODEL = "deepseek-flash"
PRICES_AS_OF = date(2026, 12, 8)

Currency = Literal["USD", "CNY"]

# For parsing a page of a document. We know no price in yuan, so it has the ratio of Flash's tokens.
PAGE_PRICES: Mapping[Currency, float] = {"USD": 0.225 / 1000, "CNY": 1.5 / 1000}


@with_config(ConfigDict(extra="forbid"))
class Prices(TypedDict, total=False):
    """What a million tokens cost."""

    input: Required[float]
    """Input that missed the cache."""
    cache_read: Required[float]
    output: Required[float]
    currency: Currency
    """`USD` unless it is given."""
    off_peak: float
    """The share of these prices that is charged outside DeepSeek's peak hours. Unset, all."""


@with_config(ConfigDict(extra="forbid"))
class ModelSpec(TypedDict, total=False):
    """What the `models` setting can declare about a model, listed or not."""

    context_window: int
    """Tokens of input and output together."""
    max_output_tokens: int
    """The largest `max_tokens` that has an effect."""
    images: bool
    """Whether the model reads images."""
    prices: Prices
    """Your own prices, which hold at any endpoint."""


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
    last_updated: date | None = None  # the version that DeepSeek serves
    images: bool = False
    documents: bool = False
    in_history_updates: bool = False  # of the prompt and of tools, on the official endpoint
    web_tools: bool = True  # DeepSeek's own, and titles
    thinking: bool | None = None  # as its alias asks
    search: bool = False
    list_prices: Mapping[Currency, Prices] = field(default_factory=dict, compare=False)
    prices: Prices | None = field(default=None, compare=False)  # the user's own


def _list_prices(**by_currency: tuple[float, float, float]) -> Mapping[Currency, Prices]:
    return {
        cast(Currency, name): {"input": fresh, "cache_read": cached, "output": out, "off_peak": 0.5}
        for name, (fresh, cached, out) in by_currency.items()
    }


_MODELS = {
    model.name: model
    for model in (
        Model(
            DEFAULT_MODEL,
            1_048_576,
            393_216,
            date(2026, 12, 14),
            images=True,
            documents=True,
            in_history_updates=True,
            list_prices=_list_prices(USD=(0.30, 0.006, 1.20), CNY=(2, 0.04, 8)),
        ),
        Model(
            "deepseek-v4-pro",
            1_048_576,
            393_216,
            date(2026, 8, 13),
            documents=True,
            web_tools=False,
            list_prices=_list_prices(USD=(1.32, 0.044, 3.96), CNY=(9, 0.30, 27)),
        ),
    )
}

_ALIASES: dict[str, ModelAlias] = {
    "deepseek-chat": {"model": DEFAULT_MODEL, "thinking": False},
    "deepseek-reasoner": {"model": DEFAULT_MODEL, "thinking": True},
    "deepseek-v4-flash": {"model": DEFAULT_MODEL},
    "deepseek-v4-flash-vision-exp": {"model": DEFAULT_MODEL},
    **{name: {"model": name} for name in _MODELS},
}
# Resellers add a vendor, a date or a plan. Retired names are left out: there they mean old models.
_RESELLERS_ADDITIONS = re.compile(r"^.*/|[-_@]\d{4}[\d_-]*|:\w+$")
_PUNCTUATION = re.compile(r"[\W_]|(?<=\d)p(?=\d)")  # Fireworks writes 4.1 as 4p1
_RESOLD_MODELS = {
    _PUNCTUATION.sub("", name): model
    for name, model in (_MODELS | {"deepseek-v4.1-flash": _MODELS[DEFAULT_MODEL]}).items()
}

_PEAK_HOURS_UTC = frozenset({1, 2, 3, 6, 7, 8, 9})
# China's public holidays, as a year, a month, and the first and last day. They are announced a
# year at a time.
_HOLIDAYS = frozenset(
    date(year, month, day)
    for year, month, first, last in [
        (2027, 1, 1, 3),
        (2027, 2, 5, 13),
        (2027, 4, 3, 5),
        (2027, 5, 1, 5),
        (2027, 6, 9, 9),
        (2027, 9, 15, 15),
        (2027, 10, 1, 7),
    ]
    for day in range(first, last + 1)
)


def is_peak(timestamp: float) -> bool:
    """Return True if DeepSeek charges its full prices at this moment."""
    moment = datetime.fromtimestamp(timestamp, UTC)  # in peak hours, Beijing has the same date
    return (
        moment.hour in _PEAK_HOURS_UTC and moment.weekday() < 5 and moment.date() not in _HOLIDAYS
    )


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
            _listed_model(built_in["model"]) or Model(target),
            name=target,
            thinking=defaults.get("thinking"),
            search=defaults.get("search", False),
            **self._spec(target, own["model"], name),
        )

    def _spec(self, *names: str) -> ModelSpec:
        """Merge what is declared under each of a model's names. The later name wins."""
        merged: ModelSpec = {}
        for name in names:
            merged |= self._specs.get(_key(name), {})
        return merged

    def _is_pinned(self, name: str) -> bool:
        alias = self._aliases.get(_key(name))
        return alias is not None and alias["model"] == name


def _listed_model(name: str) -> Model | None:
    bare_name = _RESELLERS_ADDITIONS.sub("", _key(name))
    return _RESOLD_MODELS.get(_PUNCTUATION.sub("", bare_name))


def _key(name: str) -> str:
    return name.strip().lower().removesuffix("[1m]")
