"""See what a call would send, and why a thread cost what it did. Neither needs the network.

`preview_request` builds a request as the model would, and stops before sending it.
`explain_thread` reads the usage, cost and request fingerprint that each reply carries.
"""

from ._preview import preview_request
from ._report import ReplyRow, ThreadReport, explain_thread

__all__ = ["ReplyRow", "ThreadReport", "explain_thread", "preview_request"]
