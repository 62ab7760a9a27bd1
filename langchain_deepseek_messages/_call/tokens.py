"""An offline estimate of token counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from .._account.account import Account
from .._config.call_config import CallConfig
from .._request.history import read_history
from .._request.media import Attachment
from .._request.tool_choice import read_tool_choice
from .._request.tools import client_tool_names, normalize_tools
from .._request.turns import UserBlock
from .._request.warnings import Warnings
from .._uploads.plan import AttachmentPlan
from .._wire.blocks import AssistantBlock
from .._wire.json import encode
from .modes import tool_mode

# DeepSeek's own rule of thumb for an English and a Chinese character.
_PER_ASCII_CHARACTER = 0.3
_PER_OTHER_CHARACTER = 0.6
_PER_TURN = 3
_PER_TOOL_BLOCK = 12
_PER_PLACEHOLDER = 16
_TOOL_INSTRUCTIONS = 230  # what the service writes ahead of the schemas
# Only the service knows how much text a file holds.
_BYTES_PER_DOCUMENT_TOKEN = 50
_MIN_PER_DOCUMENT = 1000

Counter = Callable[[str], int]


def estimate_text(text: str) -> int:
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain * _PER_ASCII_CHARACTER + (len(text) - plain) * _PER_OTHER_CHARACTER)


def estimate_request(
    messages: Sequence[BaseMessage], tools: Sequence[Any] | None, config: CallConfig, count: Counter
) -> int:
    """Count what would be sent. Any slice of a history is taken, and nothing warns."""
    conversation = read_history(messages, normalize_tools(tools), config, Warnings())
    choice = read_tool_choice(None, client_tool_names(conversation.tools))
    fields = tool_mode(config).model_input(conversation, choice, thinking=config.thinking)
    total = count(fields.get("system", ""))
    if "tools" in fields:
        total += _TOOL_INSTRUCTIONS + count(encode(fields["tools"]).decode())
    total += sum(_PER_TURN + _content(turn["content"], count) for turn in fields["messages"])
    return total + _attachments(conversation.attachments, config)


def _content(content: str | Sequence[AssistantBlock | UserBlock], count: Counter) -> int:
    if isinstance(content, str):
        return count(content)
    return sum(_block(block, count) for block in content)


def _block(block: AssistantBlock | UserBlock, count: Counter) -> int:
    if isinstance(block, Attachment):
        return 0  # counted by their plan
    if block["type"] == "text":
        return count(block["text"])
    if block["type"] == "thinking":
        return count(block["thinking"])
    if block["type"] == "tool_result":
        return _PER_TOOL_BLOCK + _content(block["content"], count)
    if block["type"] == "tool_use":
        return _PER_TOOL_BLOCK + count(block["name"] + encode(block["input"]).decode())
    return _PER_TOOL_BLOCK  # later rounds do not see a web tool's results


def _attachments(attachments: list[Attachment], config: CallConfig) -> int:
    policy = config.settings.attachments
    plan = AttachmentPlan(attachments, policy, Account(), reads_images=config.model.images)
    kept = len(plan.kept_images(inline=not policy.upload))
    sizes = [plan.payloads[item].size if item in plan.payloads else 0 for item in plan.documents]
    return (
        kept * policy.tokens_per_image
        + (len(plan.images) - kept) * _PER_PLACEHOLDER
        + sum(max(size // _BYTES_PER_DOCUMENT_TOKEN, _MIN_PER_DOCUMENT) for size in sizes)
    )
