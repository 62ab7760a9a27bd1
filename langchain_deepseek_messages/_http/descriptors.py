"""How many of the process's file descriptors our connections may take."""

import errno
import sys

if sys.platform != "win32":
    import resource

_MAX_IDLE = 256
_WITHOUT_A_LIMIT = 2**20


def _soft_limit() -> int:
    if sys.platform == "win32":
        return _WITHOUT_A_LIMIT
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WITHOUT_A_LIMIT if soft == resource.RLIM_INFINITY else soft


def most_in_use() -> int:
    """Return the cap on connections in use. With the idle ones, it leaves a quarter free."""
    return max(1, _soft_limit() * 5 // 8)


def most_idle() -> int:
    return min(_MAX_IDLE, _soft_limit() // 8)


def ran_out(error: BaseException | None, depth: int = 10) -> bool:
    """Return True if an error, or any of its causes, is that no descriptor is left."""
    if error is None or not depth:
        return False
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    causes = [error.__cause__ or error.__context__, *getattr(error, "exceptions", ())]
    return any(ran_out(cause, depth - 1) for cause in causes)
