"""See what a call would send, and why a thread cost what it did. Neither needs the network."""

from ._preview import preview_request
from ._report import ReplyRow, ThreadReport, explain_thread

__all__ = ["ReplyRow", "ThreadReport", "explain_thread", "preview_request"]
