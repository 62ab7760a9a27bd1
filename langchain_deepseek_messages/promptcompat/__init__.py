"""Tools and thinking as plain text, for backends that have neither.

`normalize_request` turns an OpenAI chat-completions request into one prompt. `ReplyParser` and
`parse_reply` read the model's text back. All of it is pure and deterministic.
"""

from .._request.tool_choice import ToolChoice
from ._normalize import StandardRequest, normalize_request
from ._parser import Answer, Arguments, Call, InvalidCall, Reasoning, ReplyParser, parse_reply

__all__ = [
    "Answer",
    "Arguments",
    "Call",
    "InvalidCall",
    "Reasoning",
    "ReplyParser",
    "StandardRequest",
    "ToolChoice",
    "normalize_request",
    "parse_reply",
]
