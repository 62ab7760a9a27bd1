"""Reads a model's text back into reasoning, answer and tool calls."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from langchain_core.messages import AIMessage
from pydantic_core import from_json

from .._response.parts import Fault
from .._wire.json import parse_arguments
from ._markup import CALL_CLOSE, CALL_OPEN, REASONING_CLOSE, REASONING_OPEN

_REASONING_LABELS = {REASONING_OPEN: REASONING_CLOSE, "<think>": "</think>"}
# Other models' nameless form makes an invalid call, unless prose only mentions the tag.
_CALL_OPENERS = (CALL_OPEN, "<tool_call>{", "<tool_call>\n")
_NAME = re.compile(r"""\s*=\s*(?:("(?:[^"\\]|\\.)*")|'([^']*)'|([^\s"']+))\s*""")
_NOT_SPACE = re.compile(r"\S")
_MARKUP_START = re.compile(r"[<\[]")
_ARGUMENT_SYNTAX = re.compile(r'\\.?|["<]', re.DOTALL)

_FENCE = re.compile(r"([\s>*+\-\d.)]*)(`{3,}|~{3,})(.*)")
_BACKTICKS = re.compile("`+")


@dataclass(frozen=True)
class Reasoning:
    """A piece of the reasoning."""

    text: str


@dataclass(frozen=True)
class Answer:
    """A piece of the answer."""

    text: str


@dataclass(frozen=True)
class Arguments:
    """A piece of a call in progress, for display only. A `Call` or `InvalidCall` ends the run."""

    name: str
    text: str


@dataclass(frozen=True)
class Call:
    """A complete call to an allowed tool."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class InvalidCall:
    """A call that is cut, malformed or not allowed, and must not run."""

    name: str
    text: str
    error: str


Event = Reasoning | Answer | Arguments | Call | InvalidCall


class _NoMarker(Enum):
    ABSENT = auto()
    NEED_DATA = auto()  # it is too soon to say


ABSENT, NEED_DATA = _NoMarker


class ReplyParser:
    """Parses one reply in linear time, with the same result wherever its chunks are split.

    Args:
        tool_names: The tools that may be called.
        starts_in_reasoning: For a backend whose template has already written `<think>`.
    """

    def __init__(self, tool_names: Collection[str], *, starts_in_reasoning: bool = False) -> None:
        self._tool_names = frozenset(tool_names)
        # Each state is a method that reads from `_at`, and returns False when it needs more text.
        self._state: Callable[[], bool] = self._reasoning if starts_in_reasoning else self._start
        self._closers = tuple(_REASONING_LABELS.values())
        self._text, self._at, self._ended = "", 0, False
        self._events: list[Event] = []
        self._kept: list[str] = []  # leading space, or the head or arguments of a call
        self._code = CodeTracker()
        self._name = ""
        self._in_string = False

    def feed(self, text: str) -> list[Event]:
        """Take the next chunk. Only what might be the start of markup is held back."""
        self._text, self._at = self._text[self._at :] + text, 0
        while self._at < len(self._text) and self._state():
            pass
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Event]:
        """Take the end of the reply, and return what was held back."""
        self._ended = True
        events = self.feed("")
        if self._state == self._call_head:
            self._name = ""
        if self._state in (self._call_head, self._arguments):
            events.append(InvalidCall(self._name, self._take_kept(), Fault.CUT.value))
        elif self._kept:
            events.append(Answer(self._take_kept()))
        self._state = self._answer
        return events

    def _start(self) -> bool:
        self._kept.append(self._take_until(_NOT_SPACE))
        marker = self._marker((*_REASONING_LABELS, *_CALL_OPENERS))
        if marker is NEED_DATA:
            return False
        space = self._take_kept()
        if isinstance(marker, str) and marker in _REASONING_LABELS:
            self._at += len(marker)
            self._closers, self._state = (_REASONING_LABELS[marker],), self._reasoning
        else:
            self._say(space if marker is ABSENT else "")
            self._state = self._answer
        return True

    def _reasoning(self) -> bool:
        text = self._take_until(_MARKUP_START)
        marker = self._marker(self._closers)
        if isinstance(marker, str):
            self._at += len(marker)
            self._state = self._after_markup
        elif marker is ABSENT:
            text += self._take(1)
        if text:
            self._events.append(Reasoning(text))
        return marker is not NEED_DATA

    def _after_markup(self) -> bool:
        if "\n" in self._take_until(_NOT_SPACE) and self._code.is_mid_line:
            self._say("\n")
        if self._at < len(self._text):
            self._state = self._start  # more reasoning may follow
        return True

    def _answer(self) -> bool:
        self._say(self._take_until(_MARKUP_START))
        marker = self._marker(_CALL_OPENERS)
        if isinstance(marker, str) and not self._code.in_code():
            self._at += len(marker.partition(">")[0])
            self._state = self._call_head
        elif marker is not NEED_DATA:
            self._say(self._take(1))
        return marker is not NEED_DATA

    def _call_head(self) -> bool:
        end = self._text.find(">", self._at)
        self._kept.append(self._take((len(self._text) if end < 0 else end) - self._at))
        if end >= 0:
            self._at += 1
            self._name, self._in_string = _read_name(self._take_kept()), False
            self._events.append(Arguments(self._name, ""))
            self._state = self._arguments
        return True

    def _arguments(self) -> bool:
        """Read arguments, following JSON strings so that markup inside one stays an argument."""
        start, marker = self._at, self._skip_to_markup()
        if fragment := self._text[start : self._at]:
            self._kept.append(fragment)
            self._events.append(Arguments(self._name, fragment))
        if marker is not NEED_DATA:
            self._end_call(closed=marker == CALL_CLOSE)
        return marker is not NEED_DATA

    def _skip_to_markup(self) -> str | _NoMarker:
        for syntax in _ARGUMENT_SYNTAX.finditer(self._text, self._at):
            self._at = syntax.start()
            if syntax[0] == '"':
                self._in_string = not self._in_string
            elif syntax[0] == "\\" and not self._ended:  # what it escapes is still to come
                return NEED_DATA
            elif syntax[0] == "<" and not self._in_string:
                marker = self._marker((CALL_CLOSE, *_CALL_OPENERS))
                if marker is not ABSENT:
                    return marker
        self._at = len(self._text)
        return NEED_DATA

    def _end_call(self, *, closed: bool) -> None:
        text = self._take_kept()
        arguments = parse_arguments(text.strip() or "{}")
        if not closed:
            self._events.append(InvalidCall(self._name, text, Fault.CUT.value))
        elif arguments is None or not self._name:
            self._events.append(InvalidCall(self._name, text, Fault.MALFORMED.value))
        elif self._name not in self._tool_names:
            self._events.append(InvalidCall(self._name, text, Fault.NOT_ALLOWED.value))
        else:
            self._events.append(Call(self._name, arguments))
        self._at += len(CALL_CLOSE) if closed else 0
        self._state = self._after_markup

    def _marker(self, markers: Collection[str]) -> str | _NoMarker:
        """Return the marker that is next."""
        for marker in markers:
            if self._text.startswith(marker, self._at):
                return marker
        rest = self._text[self._at : self._at + max(map(len, markers))]
        undecided = not self._ended and any(marker.startswith(rest) for marker in markers)
        return NEED_DATA if undecided or not rest else ABSENT

    def _say(self, text: str) -> None:
        if text:
            self._code.read(text)
            self._events.append(Answer(text))

    def _take(self, length: int) -> str:
        self._at += length
        return self._text[self._at - length : self._at]

    def _take_until(self, pattern: re.Pattern[str]) -> str:
        match = pattern.search(self._text, self._at)
        return self._take((match.start() if match else len(self._text)) - self._at)

    def _take_kept(self) -> str:
        text, self._kept = "".join(self._kept), []
        return text


def _read_name(head: str) -> str:
    if match := _NAME.fullmatch(head):
        with suppress(ValueError):
            return str(from_json(match[1].encode())) if match[1] else match[2] or match[3] or ""
    return ""


def parse_reply(
    text: str, tool_names: Collection[str], *, starts_in_reasoning: bool = False
) -> AIMessage:
    """Parse a whole reply. Its calls get the ids `call_0`, `call_1` and so on."""
    parser = ReplyParser(tool_names, starts_in_reasoning=starts_in_reasoning)
    events = parser.feed(text) + parser.finish()
    message = AIMessage("".join(event.text for event in events if isinstance(event, Answer)))
    if reasoning := "".join(event.text for event in events if isinstance(event, Reasoning)):
        message.additional_kwargs["reasoning_content"] = reasoning
    for number, call in enumerate(e for e in events if isinstance(e, Call | InvalidCall)):
        shared: Any = {"name": call.name, "id": f"call_{number}"}
        if isinstance(call, Call):
            message.tool_calls.append(shared | {"type": "tool_call", "args": call.arguments})
        else:
            invalid = {"type": "invalid_tool_call", "args": call.text, "error": call.error}
            message.invalid_tool_calls.append(shared | invalid)
    return message


class CodeTracker:
    """Tells whether the end of a growing Markdown text is inside code.

    A fence lasts until it is closed, and a span at most until its line ends.
    """

    def __init__(self) -> None:
        self.is_mid_line = False
        self._fence = self._fence_margin = ""
        self._line: list[str] = []
        self._pieces_counted = 0
        self._open_span = ""

    def read(self, text: str) -> None:
        *line_ends, rest = text.split("\n")
        for line_end in line_ends:
            self._end_line("".join(self._line) + line_end)
        self._line.append(rest)
        self.is_mid_line = bool(rest)

    def in_code(self) -> bool:
        for run in _BACKTICKS.findall("".join(self._line[self._pieces_counted :])):
            self._open_span = "" if run == self._open_span else self._open_span or run
        self._pieces_counted = len(self._line)
        return bool(self._fence or self._open_span)

    def _end_line(self, line: str) -> None:
        self._line, self._pieces_counted, self._open_span = [], 0, ""
        if match := _FENCE.match(line):
            margin, fence, rest = match.groups()
            if not self._fence and not (fence[0] == "`" and "`" in rest):
                self._fence, self._fence_margin = fence, margin
            elif fence.startswith(self._fence) and not rest.strip() and self._lines_up(margin):
                self._fence = ""

    def _lines_up(self, margin: str) -> bool:
        """A fence in a quoted diff or docstring is part of the code, and closes nothing."""
        opening = self._fence_margin
        is_near = len(margin.expandtabs(4)) < len(opening.expandtabs(4)) + 4
        return is_near and "".join(margin.split()) == ">" * opening.count(">")
