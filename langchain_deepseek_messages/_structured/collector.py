"""Gets the caller's value out of a reply, whole or streamed."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ToolCallChunk,
    message_chunk_to_message,
)
from langchain_core.runnables import AddableDict
from pydantic_core import from_json

from ..errors import ContentRefusedError, DeepSeekError, ToolChoiceError
from .answer_check import ARGUMENT, AnswerCheck, Valid

# For each output, we or LangChain parse all the arguments so far. Spacing the outputs by the
# arguments' growth keeps the total linear.
_GROWTH_BETWEEN_OUTPUTS = 1.05


class Collector:
    """Gets the caller's value out of one reply, which comes as a message or as chunks."""

    def __init__(self, check: AnswerCheck, *, include_raw: bool) -> None:
        self.given: dict[str, Any] = {ARGUMENT: check}
        """The arguments that the model's call needs."""
        self._check = check
        self._target = check.target
        self._include_raw = include_raw
        self._pieces: list[Any] = []
        self._error: DeepSeekError | None = None
        self._call_index: int | None = None
        self._arguments: list[str] = []
        self._length = self._shown_length = self._shown_pieces = 0
        self._preview: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Save an error for `result` to report, so that buffered raw chunks are yielded first."""
        if self._include_raw and isinstance(error, DeepSeekError):
            self._error = error
        return self._error is not None

    def add(self, piece: AIMessage) -> list[Any]:
        """Take a piece, and return what can be shown of it."""
        self._pieces.append(piece)
        fragments = piece.tool_call_chunks if isinstance(piece, AIMessageChunk) else []
        for fragment in fragments:
            self._add_fragment(fragment)
        if fragments and self._length <= self._shown_length * _GROWTH_BETWEEN_OUTPUTS:
            return []
        self._shown_length = self._length
        if self._include_raw:
            return self._unshown_raw()
        return self._new_preview() if fragments else []

    def is_stale(self) -> bool:
        """Return True if an LLM cache gave an answer that the schema's class no longer takes."""
        if self._check.has_judged or not self._pieces:
            return False
        verdicts = self._check.verdicts_on(self._pieces[0])
        return bool(verdicts) and not any(isinstance(verdict, Valid) for verdict in verdicts)

    async def ais_stale(self) -> bool:
        """Run `is_stale`, in a thread if it would hold up the event loop."""
        if self._check.has_judged or not self._pieces:
            return False
        is_slow = self._target.is_slow(len(str(self._pieces[0].tool_calls)))
        return await asyncio.to_thread(self.is_stale) if is_slow else self.is_stale()

    def finish_stream(self) -> Iterator[Any]:
        if self._include_raw:
            yield from self._unshown_raw()
        result = self.result()
        if self._include_raw:
            raw = result.pop("raw")
            yield AddableDict(result if self._pieces else {"raw": raw, **result})
        elif self._preview is None or result != self._preview:
            yield result

    def result(self) -> Any:
        if self._error:
            is_about_reply = isinstance(self._error, ToolChoiceError | ContentRefusedError)
            if not (is_about_reply and self._error.raw_message):  # there is no reply to return
                raise self._error
            return {"raw": self._error.raw_message, "parsed": None, "parsing_error": self._error}
        raw: Any = message_chunk_to_message(_added(self._pieces))
        if not self._include_raw:
            return self._check.answer_in(raw).value
        try:
            return {"raw": raw, "parsed": self._check.answer_in(raw).value, "parsing_error": None}
        except DeepSeekError as error:
            return {"raw": raw, "parsed": None, "parsing_error": error}

    def _add_fragment(self, fragment: ToolCallChunk) -> None:
        text = fragment["args"] or ""
        self._length += len(text)
        if fragment["name"] == self._target.name:  # a later answer may be a correction
            self._call_index, self._arguments = fragment["index"], []
        if fragment["index"] == self._call_index:
            self._arguments.append(text)

    def _unshown_raw(self) -> list[Any]:
        unshown, self._shown_pieces = self._pieces[self._shown_pieces :], len(self._pieces)
        return [AddableDict(raw=_added(unshown))] if unshown else []

    def _new_preview(self) -> list[Any]:
        with suppress(ValueError):
            arguments = from_json("".join(self._arguments), allow_partial="trailing-strings")
            preview = self._target.preview(arguments) if isinstance(arguments, dict) else None
            if preview and preview != self._preview:
                self._preview = preview
                return [preview]
        return []


def _added(pieces: list[Any]) -> Any:
    first, *rest = pieces
    return first + rest if rest else first
