"""Finds what does not belong in a reply's text.

Three filters work on the text as it streams. They hold back DeepSeek's tool-call markup, drop the
words that a follow-up repeats, and end the text at a stop sequence. Once the reply has ended, we
look for a tool call, a result or reasoning that was written as text.
"""

import re
from collections.abc import Collection, Sequence

from .._wire.json import parse_arguments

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


class StopFilter:
    """Ends the text at a stop sequence. Text is delayed only while it might be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def feed(self, text: str) -> str:
        """Return what can be shown now."""
        if self.found:
            return ""
        text = self.take() + text
        if present := [stop for stop in self._stops if stop in text]:
            self.found = min(present, key=lambda stop: text.index(stop) + len(stop))
            return text[: text.index(self.found)]
        longest = max(map(len, self._stops))
        for start in range(max(len(text) - longest + 1, 0), len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held = text[start:]
                return text[:start]
        return text

    def take(self) -> str:
        text, self._held = self._held, ""
        return text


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


def holds_reasoning(text: str) -> bool:
    tag = _END_OF_THINKING.search(text) if "</think>" in text else None
    return tag is not None and not ends_in_code(text[: tag.start()])
