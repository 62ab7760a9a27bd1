"""An offline estimate of token counts."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._request.history import read_history
from .._request.media import Attachment
from .._request.pending_warnings import Warnings
from .._request.tool_choice import read_tool_choice
from .._request.tools import client_tool_names, normalize_tools
from .._request.turns import UserBlock
from .._uploads.budgets import images_over_budget
from .._uploads.payloads import count_pieces
from .._wire.blocks import AssistantBlock
from .._wire.json import Json, encode
from ..attachments._policy import AttachmentPolicy
from .request import tool_mode

# Each match stands for one token. The lengths are fitted to DeepSeek's tokenizer.
_TOKEN = r"""(?sx)
      [ ._]? [A-Z]? [a-z]{1,9}
    | [0-9]{1,3}
    | [ _]? [A-Z]{1,2}
    | [ ]? (?: "[,:]" | [-=*\#_.]{3,16} | [!-/:-@\[-`{-~]{1,2} ) [\r\n]{0,4}  # punctuation
    | [\r\n]{1,16}
    | [ \t]{1,64} (?= [ ][^\s0-9] ) | [ \t]{2,64}     # the last space goes with a word
    | [\u3400-\u9fff\uac00-\ud7af]{1,2}               # Chinese and Korean
    | [\u3040-\u30ff]{1,2}                            # Japanese kana
    | [ ]? [\u0400-\u04ff]{1,4}                       # Cyrillic
    | [ ]? [\u0600-\u06ff\u0e00-\u0e7f]{1,3}          # Arabic and Thai
    | [ ]? [\u0370-\u0dff]{1,2}                       # Greek, Hebrew and India's scripts
    | [ ]? [\u00c0-\u024f\u1e00-\u1eff] [a-z]{0,2}    # a Latin letter with an accent
    | [ ]? [^\s0-9] | .
"""
_SAMPLES = 64
_SAMPLE_LENGTH = 256
_PER_TURN = 3
_PER_TOOL_BLOCK = 12
_PER_PLACEHOLDER = 16
_PER_CAPTION = 20
_TOOL_INSTRUCTIONS = 230  # what the service writes ahead of the schemas
# Only the service knows how much text a file holds.
_BYTES_PER_DOCUMENT_TOKEN = 50
_MIN_PER_DOCUMENT = 1000

Counter = Callable[[str], int]


def estimate_text(text: str) -> int:
    """Count a short text, or evenly spaced samples of a long one, which bounds time and memory."""
    if len(text) <= _SAMPLES * _SAMPLE_LENGTH:
        return len(re.findall(_TOKEN, text))  # compiled on first use, not on import
    starts = (len(text) * number // _SAMPLES for number in range(_SAMPLES))
    sample = "".join(text[start : start + _SAMPLE_LENGTH] for start in starts)
    return estimate_text(sample) * len(text) // len(sample)


def estimate_request(
    messages: Sequence[BaseMessage], tools: Sequence[Any] | None, config: CallConfig, count: Counter
) -> int:
    """Count what would be sent. Any slice of a history is taken, and nothing warns."""
    conversation = read_history(
        messages, normalize_tools(tools), config, Warnings(), is_excerpt=True
    )
    choice = read_tool_choice(None, client_tool_names(conversation.tools))
    fields = tool_mode(config).model_input(conversation, choice, thinking=config.thinking)
    return estimate_fields(fields, conversation.attachments, config, count)


def estimate_fields(
    fields: Json, attachments: list[Attachment], config: CallConfig, count: Counter = estimate_text
) -> int:
    total = count(fields.get("system") or "")
    if "tools" in fields:
        total += _TOOL_INSTRUCTIONS + count(encode(fields["tools"]).decode())
    total += sum(_PER_TURN + _content(turn["content"], count) for turn in fields["messages"])
    return total + _attachments(attachments, config)


def _content(content: str | Sequence[AssistantBlock | UserBlock], count: Counter) -> int:
    if isinstance(content, str):
        return count(content)
    return sum(_block(block, count) for block in content)


def _block(block: AssistantBlock | UserBlock, count: Counter) -> int:
    if isinstance(block, Attachment):
        return 0  # counted together, since they share a budget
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
    images = [item for item in attachments if item.kind == "image"]
    documents = [item.source.size for item in attachments if item.kind == "document"]
    return (_images(images, config) if images else 0) + sum(
        max(size // _BYTES_PER_DOCUMENT_TOKEN, _MIN_PER_DOCUMENT) for size in documents
    )


def _images(images: list[Attachment], config: CallConfig) -> int:
    if not config.model.images:
        return len(images) * _PER_PLACEHOLDER
    policy = config.settings.attachments
    sizes = {image: _sizes_of_pieces(image, policy) for image in images}
    omitted = images_over_budget(sizes, policy, inline=not policy.upload)
    counts = [len(sizes[image]) for image in images if image not in omitted]
    captions = sum(count for count in counts if count > 1)
    return (
        sum(counts) * policy.tokens_per_image
        + captions * _PER_CAPTION
        + len(omitted) * _PER_PLACEHOLDER
    )


def _sizes_of_pieces(image: Attachment, policy: AttachmentPolicy) -> list[int]:
    """Share an image's bytes among its slices or pages. A heavier one would be re-encoded."""
    count = count_pieces(image, policy)
    return [min(image.source.size // count, policy.max_image_bytes)] * count
