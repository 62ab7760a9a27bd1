"""Finds what does not belong in a reply's text, and what the reply lacks.

Two filters work on the text as it streams. One holds back DeepSeek's tool-call markup, and the
other drops the words that a follow-up repeats. Once the reply has ended, we look for a tool call, a
result or reasoning that was written as text, and warn of whatever the message is missing.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from .._support.reporting import warn
from .._wire.json import parse_arguments
from ..errors import ReplyWarning
from .parts import ThinkingPart

if TYPE_CHECKING:
    from .reply import ModelReply

_TAG = re.compile(r"</?\s{0,2}[|｜]{1,4}\s{0,2}DSML\s{0,2}[|｜]")
_START_OF_TAG = re.compile(r"</?\s{0,2}(?:[|｜]{1,4}\s{0,2}(?:D(?:S(?:M(?:L\s{0,2})?)?)?)?)?\Z")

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


class MarkupFilter:
    """Passes text on up to the first DSML tag, and keeps the rest.

    Text is delayed only while it might be the start of such a tag.
    """

    def __init__(self) -> None:
        self.held: list[str] = []
        self.has_found_markup = False
        self._is_quoted = False

    def feed(self, text: str, before: list[str]) -> str:
        """Return what can be shown now. `before` is what has been shown of this block."""
        if self.has_found_markup:
            self.held.append(text)
            return ""
        text = self.take() + text
        tag = None if self._is_quoted else _TAG.search(text)
        if tag and ends_in_code("".join(before) + text[: tag.start()]):
            self._is_quoted, tag = True, None  # the reply is about the markup
        self.has_found_markup = tag is not None
        start = tag or (None if self._is_quoted else _START_OF_TAG.search(text))
        if start is None:
            return text
        self.held.append(text[start.start() :])
        return text[: start.start()]

    def take(self) -> str:
        text, self.held = "".join(self.held), []
        return text


def ends_in_code(text: str) -> bool:
    return text.count("```") % 2 == 1 or text.rpartition("\n")[2].count("`") % 2 == 1


class RepeatFilter:
    """Holds text back while it repeats what was said, and lets it all go once it differs."""

    def __init__(self, said: str) -> None:
        self.unrepeated = said.strip()
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        """Return what can be shown now."""
        text = text if self._held else text.lstrip()
        if text.startswith(self.unrepeated):
            rest, self.unrepeated = text.removeprefix(self.unrepeated), ""
            return rest
        if self.unrepeated.startswith(text):
            self._held += [text] if text else []
            self.unrepeated = self.unrepeated.removeprefix(text)
            return ""
        self.unrepeated = ""
        return "".join([*self._held, text])


def ends_in_call(text: str, tools: Collection[str]) -> bool:
    """Return True if the text ends, outside code, in a tool's name and a JSON object."""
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
    """Return True if the text has a result of one of these tools, in the markup of prompt mode."""
    if "<tool_result" not in text:  # far quicker than the pattern, and nearly always so
        return False
    result = next((found for found in _RESULT.finditer(text) if found[1] in tools), None)
    return result is not None and not ends_in_code(text[: result.start()])


def _is_code(before: str) -> bool:
    return ends_in_code(before) or before.rpartition("\n")[2].startswith(("    ", "\t"))


def _holds_reasoning(text: str) -> bool:
    tag = _END_OF_THINKING.search(text) if "</think>" in text else None
    return tag is not None and not ends_in_code(text[: tag.start()])


def warn_of_gaps(
    replies: Sequence["ModelReply"], *, tools_are_native: bool, may_hide_calls: bool
) -> None:
    for reply in replies:
        for gap in _left_out(reply):
            warn(gap, ReplyWarning)
    if reason := _no_answer(
        replies[-1], tools_are_native=tools_are_native, may_hide_calls=may_hide_calls
    ):
        warn(reason, ReplyWarning)


def _left_out(reply: "ModelReply") -> Iterator[str]:
    for call in reply.calls:
        if call.error and not call.is_abandoned:
            name = call.name[:128]
            yield f"A call to {name!r} is in invalid_tool_calls and will not run. {call.error}"
    thoughts = (part for part in reply.parts if isinstance(part, ThinkingPart))
    if _holds_reasoning(reply.text) and not any(part.text.strip() for part in thoughts):
        yield "The reply's text seems to begin with its reasoning, which ends at `</think>`."
    for kind in dict.fromkeys(reply.skipped_types):
        yield f"The reply had a block of the unknown type {kind!r}, which was left out."


def _no_answer(reply: "ModelReply", *, tools_are_native: bool, may_hide_calls: bool) -> str | None:
    if reply.has_leaked_markup:
        advice = ' If this server does not parse tool calls, try tool_mode="prompt".'
        problem = "The reply has DSML tool-call markup as text, which is never run."
        return problem + advice if tools_are_native else problem
    if reply.has_written_call:
        return "The reply has a tool call, or its result, written as text, which is never run."
    if reply.has_lost_its_call:
        return "The model stopped to call a tool, but the reply has no call."
    if not reply.is_only_thinking:
        return None
    has_thought = any(part.text.strip() for part in reply.parts)
    if reply.stop_reason == "max_tokens" and (may_hide_calls or not has_thought):
        return (
            "The reply reached max_tokens before any answer or whole tool call came. Some hosts "
            "withhold a call that is cut. Raise max_tokens."
        )
    if reply.stop_reason == "max_tokens":
        return (
            "Thinking used up max_tokens, so the reply has no answer. Raise max_tokens, lower "
            "reasoning_effort, or set thinking=False."
        )
    return "The model ended its turn with no answer." if reply.has_ended_turn else None
