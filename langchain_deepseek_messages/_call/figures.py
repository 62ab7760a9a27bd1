"""The log record of each request and each parsed document, with its figures as attributes."""

from typing import NamedTuple

from .._support.reporting import logger
from ..catalog import Currency

_REQUEST_LINE = (
    "Request to %(model)s: status=%(status)s trace_id=%(request_id)s seconds=%(seconds).2f "
    "input=%(input_tokens)d cached=%(cache_read_tokens)d output=%(output_tokens)d end=%(end)s"
)
_PARSING_LINE = "Parsing of a document: pages=%(pages)d seconds=%(seconds).2f end=%(end)s"


class Figures(NamedTuple):
    """Both kinds of record have them all, so that one handler serves for both."""

    model: str
    end: str
    seconds: float
    cost: float | None
    currency: Currency
    status: int | None = None
    request_id: str | None = None
    seconds_queued: float = 0.0
    seconds_to_first_token: float | None = None
    input_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0
    pages: int = 0


def log_request(figures: Figures) -> None:
    _log(_REQUEST_LINE, figures)


def log_parsing(figures: Figures) -> None:
    _log(_PARSING_LINE, figures)


def _log(line: str, figures: Figures) -> None:
    values = figures._asdict()
    # With a prefix, since logging raises if the program has a field of the same name.
    logger.info(line, values, extra={f"deepseek_{name}": value for name, value in values.items()})
