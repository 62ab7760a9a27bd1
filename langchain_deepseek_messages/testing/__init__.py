"""An emulator of DeepSeek's Messages endpoint, to test agents with no key and no network.

It is scripted, and it is no model. DeepSeek's own `deepseek-recipe` package judges each request,
renders its prompt and turns the scripted reply into events. Needs the `testing` extra.
"""

try:
    import deepseek_recipe as _  # noqa: F401
except ImportError as error:
    raise ImportError("Install langchain-deepseek-messages with its `testing` extra.") from error

from ._emulator import Emulator
from ._files import FileStore, StoredFile
from ._script import (
    Call,
    Cited,
    Cut,
    OutputLimit,
    ReadLink,
    Reply,
    Request,
    Stall,
    Status,
    WebSearch,
)
from ._server import Server

__all__ = [
    "Call",
    "Cited",
    "Cut",
    "Emulator",
    "FileStore",
    "OutputLimit",
    "ReadLink",
    "Reply",
    "Request",
    "Server",
    "Stall",
    "Status",
    "StoredFile",
    "WebSearch",
]
