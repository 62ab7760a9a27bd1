"""httpx2, which the OpenAI and Anthropic SDKs use, has httpx's API but classes of its own."""

import sys
from typing import Any


def classes_named(name: str) -> tuple[Any, ...]:
    """Return the class of that name in httpx, and in httpx2 if the program has imported that."""
    modules = (sys.modules.get(library) for library in ("httpx", "httpx2"))
    return tuple(getattr(module, name) for module in modules if hasattr(module, name))
