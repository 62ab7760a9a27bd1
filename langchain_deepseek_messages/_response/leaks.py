"""Spots a tool call, its result or reasoning that has come out as the answer's text."""

import re
from collections.abc import Collection

from .._wire.json import parse_arguments
from .markup import ends_in_code

_MAX_CANDIDATES = 8
_CALL_END = re.compile(r"\}(?:\)|\s{0,2}</tool_call>)?\Z")
_CALL_START = re.compile(
    r"""(?mx)
      (?<![\w-]) ([\w-]++) \(? (?=\{)                   # weather{ and weather({
    | ^ ([\w-]++) \s{1,2} (?=\{)                        # the same, as the start of a line
    | (?= \{ \s{0,9} "name": \s? "([\w-]++)", \s{0,9} "(?:arguments|parameters|input)": )
    """
)
_RESULT = re.compile(r'^<tool_result name="([\w-]++)">', re.MULTILINE)
# An answer follows the tag, which is not set off as a word that is being mentioned would be.
_END_OF_THINKING = re.compile(r"""(?<![ "'(*])</think>(?=\s*\S)|</think>(?=\w|\n\s*\S)""")


def ends_in_call(text: str, tools: Collection[str]) -> bool:
    """Say whether the text ends, outside code, in one of these names and a JSON object."""
    text = text.rstrip()
    end = _CALL_END.search(text, max(len(text) - 20, 0)) if tools else None
    if end is None:
        return False
    starts = [found for found in _CALL_START.finditer(text) if found[found.lastindex or 0] in tools]
    return any(
        parse_arguments(text[start.end() : end.start() + 1]) is not None
        and not _is_code(text[: start.start()])
        for start in starts[-_MAX_CANDIDATES:]
    )


def makes_up_result(text: str, tools: Collection[str]) -> bool:
    """Say whether the text has a result of one of these tools, in the markup of prompt mode."""
    if "<tool_result" not in text:  # far quicker than the pattern, and nearly always so
        return False
    result = next((found for found in _RESULT.finditer(text) if found[1] in tools), None)
    return result is not None and not ends_in_code(text[: result.start()])


def _is_code(before: str) -> bool:
    return ends_in_code(before) or before.rpartition("\n")[2].startswith(("    ", "\t"))


def holds_reasoning(text: str) -> bool:
    tag = _END_OF_THINKING.search(text) if "</think>" in text else None
    return tag is not None and not ends_in_code(text[: tag.start()])
