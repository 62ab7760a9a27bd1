"""What the requests of one call cost, and how long they take."""

import time
from collections.abc import Callable

from .._admission.budget import Budget, Claim, Limit
from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._response.reply import ModelReply
from .._support.reporting import warn
from .._wire.json import Json
from ..catalog import Currency, is_peak
from ..errors import ReplyWarning
from ..spend import ModelSpend, OpenBlocks
from .tokens import estimate_text

_INPUT_MARGIN = 1.25  # since the estimate of the input can be low
_PARTS = ("input", "cache_read", "output")
_ONE_OF_EACH = {"input_tokens": 1, "cache_read_input_tokens": 1, "output_tokens": 1}


class Bill:
    """Counts a call's requests, prices each at the moment it began, and tells `track_spend`."""

    def __init__(self, config: CallConfig) -> None:
        self._config = config
        self._blocks = OpenBlocks()  # now, since a cancelled call may end in any context
        self._charges: list[tuple[Json, float]] = []
        self._began_at = time.monotonic()
        self._seconds_queued = 0.0
        self._first_token_at: float | None = None

    def open_budgets(self, *, will_upload: bool) -> Flow[None]:
        """Find the budgets of the open blocks, and raise if one of them refuses every request."""
        config = self._config
        self._blocks.find_limits(config.model.name, config.settings.currency, config.prices_in)
        for budget, limit in self._blocks.limits.items():
            yield from budget.check_ahead(limit, will_upload=will_upload)

    def claims(self, count_input: Callable[[], int], max_tokens: int) -> dict[Budget, Claim]:
        """Return what a request asks of each budget, in the order in which it takes them."""
        input_tokens = count_input() if self._blocks.limits else 0
        return {
            budget: self._claim(limit, input_tokens, max_tokens)
            for budget, limit in self._blocks.limits.items()
        }

    def _claim(self, limit: Limit, input_tokens: int, max_tokens: int) -> Claim:
        """Use the peak prices, since nobody knows when the request will be sent."""
        prices = self._config.prices_in(limit.currency)
        assert prices is not None  # or it would have no such limit
        scale = max(1.0, prices.get("off_peak", 1.0)) / 1e6
        for_input = input_tokens * _INPUT_MARGIN * prices["input"] * scale
        for_output = max_tokens * prices["output"] * scale
        is_default_to_blame = self._config.settings.max_tokens is None and for_output > for_input
        return Claim(for_input + for_output, *limit, max_tokens if is_default_to_blame else None)

    def charge(self, usage: Json, began_at: float) -> None:
        """Add a request, however it ended."""
        self._charges.append((usage, began_at))
        fresh, cached, output = _tokens(usage)
        used = ModelSpend(1, fresh + cached, cached, output)
        self._blocks.charge(self._config.model.name, used, self.latest)

    def latest(self, currency: Currency | None = None) -> float | None:
        """Return what the latest request cost, if the model has prices."""
        parts = self._cost(*self._charges[-1], currency or self._config.settings.currency)
        return None if parts is None else sum(parts)

    def wait_until_stored(self) -> Flow[None]:
        """Let the stores catch up, so that their totals include a reply when it is returned."""
        for budget in self._blocks.limits:
            if failure := (yield from budget.flush()):
                warn(
                    f"{failure} The cost of this reply will be stored when the database is back, "
                    "if this process is still running.",
                    ReplyWarning,
                )

    def note_times(self, seconds_queued: float, first_token_at: float | None) -> None:
        self._seconds_queued += seconds_queued
        self._first_token_at = self._first_token_at or first_token_at

    def metadata(self) -> Json:
        """Return the fields of `response_metadata` that tell of the whole call."""
        facts = {"requests": len(self._charges), "seconds": self._seconds()}
        currency = self._config.settings.currency
        prices = self._config.prices_in(currency)
        if prices is None or not self._charges:
            return facts
        costs = [self._cost(usage, moment, currency) or () for usage, moment in self._charges]
        parts = dict(zip(_PARTS, map(sum, zip(*costs, strict=True)), strict=True))
        peak = "off_peak" in prices and any(is_peak(moment) for _, moment in self._charges)
        cost = {"total": sum(parts.values()), **parts, "currency": currency, "peak": peak}
        return {**facts, "cost": cost}

    def _seconds(self) -> Json:
        first_token_at = self._first_token_at
        return {
            "queued": self._seconds_queued,
            "to_first_token": None if first_token_at is None else first_token_at - self._began_at,
            "total": time.monotonic() - self._began_at,
        }

    def price_of_a_miss(self) -> float | None:
        """Return how much more a token of the latest request cost uncached than cached."""
        cost = self._cost(_ONE_OF_EACH, self._charges[-1][1], self._config.settings.currency)
        return cost and cost[0] - cost[1]

    def _cost(
        self, usage: Json, moment: float, currency: Currency
    ) -> tuple[float, float, float] | None:
        prices = self._config.prices_in(currency)
        if prices is None:
            return None
        scale = (1.0 if is_peak(moment) else prices.get("off_peak", 1.0)) / 1e6
        fresh, cached, output = _tokens(usage)
        return (
            fresh * prices["input"] * scale,
            cached * prices["cache_read"] * scale,
            output * prices["output"] * scale,
        )


def billed_usage(reply: ModelReply, count_input: Callable[[], int]) -> Json:
    """Return the usage, with our estimate of whatever the host has not reported."""
    usage = reply.usage
    fresh, cached, output = _tokens(usage)
    if (reply.parts or reply.stop_reason) and not (fresh or cached):
        usage = {**usage, "input_tokens": count_input()}
    if reply.parts and not (reply.has_final_usage and output):
        arrived = estimate_text("".join(part.text for part in reply.parts))
        usage = {**usage, "output_tokens": max(arrived, output)}
    return usage


def _tokens(usage: Json) -> tuple[int, int, int]:
    fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
    return fresh, usage.get("cache_read_input_tokens", 0), usage.get("output_tokens", 0)
