"""What the requests and the uploads of one call cost, and how long they take."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .._admission.budget import Budget, Claim, Limit
from .._admission.faults import is_outage, was_turned_away
from .._api import Api
from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._response.parts import WebPart
from .._response.reply import ModelReply
from .._support.reporting import warn
from .._wire.json import Json
from ..catalog import PAGE_PRICES, Currency, Prices, is_peak
from ..errors import DeepSeekError, ReplyWarning, TransportError
from ..spend import ModelSpend, OpenBlocks
from .figures import Figures, log_parsing
from .tokens import estimate_text

T = TypeVar("T")


class _Tokens(NamedTuple):
    fresh: int
    cached: int
    output: int


class _Cost(NamedTuple):
    input: float
    cache_read: float
    output: float


class _Charge(NamedTuple):
    """One request, which is priced at the moment it began."""

    tokens: _Tokens
    began_at: float

    def cost(self, prices: Prices) -> _Cost:
        scale = self.scale(prices)
        return _Cost(
            self.tokens.fresh * prices["input"] * scale,
            self.tokens.cached * prices["cache_read"] * scale,
            self.tokens.output * prices["output"] * scale,
        )

    def scale(self, prices: Prices) -> float:
        """Return what turns the peak price of a million tokens into the price of one."""
        return (1.0 if is_peak(self.began_at) else prices.get("off_peak", 1.0)) / 1e6


class Bill:
    """Counts a call's requests and parsed pages, prices them, and tells `track_spend`."""

    def __init__(self, config: CallConfig) -> None:
        self._config = config
        self._currency = config.settings.currency
        self._blocks = OpenBlocks()  # now, since a cancelled call may end in any context
        self._charges: list[_Charge] = []
        self._pages: list[int] = []  # a list, since several threads may add to it
        self._began_at = time.monotonic()
        self._seconds_queued = 0.0
        self._first_token_at: float | None = None

    # Before the work

    def open_budgets(self, *, will_upload: bool) -> Flow[None]:
        """Find the budgets of the open blocks, and raise if one of them refuses every request."""
        self._blocks.find_limits(self._config.model.name, self._currency, self._config.prices_in)
        for budget, limit in self._blocks.limits.items():
            yield from budget.check_ahead(limit, will_upload=will_upload)

    @property
    def has_limits(self) -> bool:
        return bool(self._blocks.limits)

    def claims(
        self, pages: int, input_tokens: float = 0, max_tokens: int = 0
    ) -> dict[Budget, Claim]:
        """Return what that much work asks of each budget, in the order in which it takes them."""
        return {
            budget: self._claim(limit, pages, input_tokens, max_tokens)
            for budget, limit in self._blocks.limits.items()
        }

    def _claim(self, limit: Limit, pages: int, input_tokens: float, max_tokens: int) -> Claim:
        """Use the peak prices, since nobody knows when the request will be sent."""
        prices = self._config.prices_in(limit.currency)
        assert prices is not None  # or it would have no such limit
        scale = max(1.0, prices.get("off_peak", 1.0)) / 1e6
        for_input = input_tokens * prices["input"] * scale + pages * PAGE_PRICES[limit.currency]
        for_output = max_tokens * prices["output"] * scale
        is_default_to_blame = self._config.settings.max_tokens is None and for_output > for_input
        return Claim(for_input + for_output, *limit, max_tokens if is_default_to_blame else None)

    def prepay(self, api: Api, pages: int, uploads: Flow[T]) -> Flow[T]:
        """Run uploads that no request follows, with the price of their pages reserved."""
        yield from self.open_budgets(will_upload=False)
        admission = api.admission("documents", claims=self.claims(pages))
        try:
            result = yield from admission.prepay(uploads)
        finally:
            admission.leave()
        yield from self.wait_until_stored()
        return result

    # After it

    def charge(self, usage: Json, began_at: float) -> None:
        """Add a request, however it ended."""
        tokens = _tokens(usage)
        self._charges.append(_Charge(tokens, began_at))
        used = ModelSpend(1, tokens.fresh + tokens.cached, tokens.cached, tokens.output)
        self._blocks.charge(self._config.model.name, used, self.latest)

    def charge_pages(self, pages: int, seconds: float, end: str) -> None:
        """Add and log the upload of a document that DeepSeek parses."""

        def fee_in(currency: Currency) -> float | None:
            has_prices = self._config.prices_in(currency) is not None
            return pages * PAGE_PRICES[currency] if has_prices else None

        model, currency = self._config.model.name, self._currency
        self._pages.append(pages)
        self._blocks.charge(model, ModelSpend(), fee_in)
        log_parsing(Figures(model, end, seconds, fee_in(currency), currency, pages=pages))

    def note_times(self, seconds_queued: float, first_token_at: float | None) -> None:
        self._seconds_queued += seconds_queued
        self._first_token_at = self._first_token_at or first_token_at

    def wait_until_stored(self) -> Flow[None]:
        """Let the stores catch up, so that their totals include a reply when it is returned."""
        for budget in self._blocks.limits:
            if failure := (yield from budget.flush()):
                warn(
                    f"{failure} The cost of this reply will be stored when the database is back, "
                    "if this process is still running.",
                    ReplyWarning,
                )

    # Its figures

    def latest(self, currency: Currency | None = None) -> float | None:
        """Return what the latest request cost, if the model has prices."""
        prices = self._config.prices_in(currency or self._currency)
        return None if prices is None else sum(self._charges[-1].cost(prices))

    def price_of_a_miss(self) -> float | None:
        """Return how much more a token of the latest request cost uncached than cached."""
        prices = self._config.prices_in(self._currency)
        if prices is None:
            return None
        scale = self._charges[-1].scale(prices)
        return prices["input"] * scale - prices["cache_read"] * scale

    def metadata(self) -> Json:
        """Return the fields of `response_metadata` that tell of the whole call."""
        facts = {"requests": len(self._charges), "seconds": self._seconds()}
        prices = self._config.prices_in(self._currency)
        if prices is None or not self._charges:
            return facts
        parts = dict.fromkeys(_Cost._fields, 0.0)
        for charge in self._charges:
            for name, amount in zip(_Cost._fields, charge.cost(prices), strict=True):
                parts[name] += amount
        parts["parsing"] = sum(self._pages) * PAGE_PRICES[self._currency]
        peak = "off_peak" in prices and any(is_peak(each.began_at) for each in self._charges)
        cost = {"total": sum(parts.values()), **parts, "currency": self._currency, "peak": peak}
        return {**facts, "cost": cost}

    def _seconds(self) -> Json:
        first_token_at = self._first_token_at
        return {
            "queued": self._seconds_queued,
            "to_first_token": None if first_token_at is None else first_token_at - self._began_at,
            "total": time.monotonic() - self._began_at,
        }


def billed_usage(
    reply: ModelReply, failure: DeepSeekError | None, count_input: Callable[[], int]
) -> Json:
    """Return the usage of an attempt, with our estimate of whatever the host has not reported."""
    if failure and is_outage(failure, had_output=had_output(reply)) and not reply.has_final_usage:
        return {}  # a generation that is billed reports its usage in its error
    usage = reply.usage
    tokens = _tokens(usage)
    was_refused = failure and (isinstance(failure, TransportError) or was_turned_away(failure))
    if (reply.parts or not was_refused) and not (tokens.fresh or tokens.cached):
        usage = {**usage, "input_tokens": count_input()}
    if reply.parts and not (reply.has_final_usage and tokens.output):
        arrived = estimate_text("".join(part.text for part in reply.parts))
        usage = {**usage, "output_tokens": max(arrived, tokens.output)}
    return usage


def had_output(reply: ModelReply) -> bool:
    """Return True if the model wrote anything, whether it was sent to us or only reported."""
    if reply.first_token_at is not None or any(isinstance(part, WebPart) for part in reply.parts):
        return True
    return reply.has_final_usage and bool(reply.usage.get("output_tokens"))


def _tokens(usage: Json) -> _Tokens:
    fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
    return _Tokens(fresh, usage.get("cache_read_input_tokens", 0), usage.get("output_tokens", 0))
