"""What a failure shows: whether the service is down, and whether it may have done the work."""

from .._http import descriptors
from .._http.failures import classes_named
from ..errors import DeepSeekError, ServerError, TransportError

_BEFORE_SENDING = (
    "ConnectError",
    "ConnectTimeout",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
)


def is_outage(error: DeepSeekError, *, had_output: bool) -> bool:
    """Return True for a 5xx, a failed connection, or an overload event before any output."""
    if (error.status_code or 0) >= 500:
        return True
    if isinstance(error, ServerError):
        return error.is_overloaded and not had_output
    is_unreachable = isinstance(error, TransportError) or was_never_sent(error)
    return is_unreachable and not descriptors.ran_out(error)


def was_never_sent(error: DeepSeekError) -> bool:
    """Return True if no connection was made. A request whose connection broke may have arrived."""
    causes = tuple(kind for name in _BEFORE_SENDING for kind in classes_named(name))
    return isinstance(error.__cause__, causes) or descriptors.ran_out(error)


def was_turned_away(error: DeepSeekError) -> bool:
    """Return True if the service answered with an error of its own, or never got the request."""
    return error.detail is not None or was_never_sent(error)
