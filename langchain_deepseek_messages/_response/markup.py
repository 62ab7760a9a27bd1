"""Holds back DeepSeek's own tool-call markup, when a model or a host lets it out as text."""

import re

_TAG = re.compile(r"</?\s{0,2}[|｜]{1,4}\s{0,2}DSML\s{0,2}[|｜]")
_START_OF_TAG = re.compile(r"</?\s{0,2}(?:[|｜]{1,4}\s{0,2}(?:D(?:S(?:M(?:L\s{0,2})?)?)?)?)?\Z")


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
