"""The package's logger, and warnings that point at the caller's line.

No log line may hold a key, a header's value or a message's content.
"""

import logging
import sys
import warnings
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

logger = logging.getLogger("langchain_deepseek_messages")

_FRAMEWORKS = ("langchain", "langgraph", "langsmith", "deepagents", "pydantic", "tenacity")
_EVENT_LOOP = "asyncio.events"


logger.addHandler(logging.NullHandler())


class _Line(NamedTuple):
    filename: str
    number: int
    module_globals: dict[str, Any]


_remembered: ContextVar[_Line | None] = ContextVar("deepseek_caller", default=None)


def remember_caller() -> None:
    """Note the caller's line, for the tasks and threads in which LangChain will run its call."""
    if line := _callers_line(within_task=True):
        _remembered.set(line)


def warn(text: str, category: type[Warning]) -> None:
    """Warn at the nearest line of the user's own code, however deep in LangChain we are."""
    line = _callers_line(within_task=True) or _remembered.get() or _callers_line(within_task=False)
    if line is None:
        warnings.warn(text, category, stacklevel=2)
        return
    module = line.module_globals.get("__name__", "<string>")
    registry = line.module_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(text, category, line.filename, line.number, module, registry)


def _callers_line(*, within_task: bool) -> _Line | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if within_task and module == _EVENT_LOOP:
            return None
        package = module.partition(".")[0]
        if not package.startswith(_FRAMEWORKS) and package not in sys.stdlib_module_names:
            return _Line(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
        frame = frame.f_back
    return None
