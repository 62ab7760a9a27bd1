"""Tells whether a point in a Markdown text is inside code."""

import re

_FENCE = re.compile(r"([\s>*+\-\d.)]*)(`{3,}|~{3,})(.*)")
_BACKTICKS = re.compile("`+")


class CodeTracker:
    """Reads text once, in pieces. A fence lasts until it is closed, a span until its line ends."""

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
