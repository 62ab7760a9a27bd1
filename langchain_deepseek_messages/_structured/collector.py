"""Gets the caller's value out of a reply, whole or streamed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.runnables import AddableDict
from pydantic_core import from_json

from ..errors import DeepSeekError, StructuredOutputError
from .target import Target

# Each preview parses all the text so far. Spacing them by its growth keeps the total linear.
_GROWTH_BETWEEN_PREVIEWS = 1.05


class Collector:
    """Takes one reply, as a message or as chunks."""

    def __init__(self, target: Target, *, include_raw: bool) -> None:
        self._target = target
        self._include_raw = include_raw
        self._pieces: list[Any] = []
        self._error: DeepSeekError | None = None
        self._call_index: int | None = None
        self._arguments = ""
        self._previewed_length = 0
        self._preview: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """A reply that arrived but is unusable is a parsing error. Any other failure is raised."""
        if self._include_raw and isinstance(error, DeepSeekError) and error.raw_message:
            self._error = error
        return self._error is not None

    def add(self, piece: AIMessage) -> list[Any]:
        """Take a piece, and return what can be shown of it."""
        self._pieces.append(piece)
        if self._include_raw:
            return [AddableDict(raw=piece)]
        if isinstance(piece, AIMessageChunk) and (preview := self._next_preview(piece)):
            self._preview = preview
            return [preview]
        return []

    def finish_stream(self) -> Iterator[Any]:
        result = self.result()
        if self._include_raw:
            raw = result.pop("raw")
            yield AddableDict(result if self._pieces else {"raw": raw, **result})
        elif self._preview is None or result != self._preview:
            yield result

    def result(self) -> Any:
        if self._error:
            return {"raw": self._error.raw_message, "parsed": None, "parsing_error": self._error}
        first, *rest = self._pieces
        raw: Any = message_chunk_to_message(first + rest if rest else first)
        if not self._include_raw:
            return self._parse(raw)
        try:
            return {"raw": raw, "parsed": self._parse(raw), "parsing_error": None}
        except DeepSeekError as error:
            return {"raw": raw, "parsed": None, "parsing_error": error}

    def _parse(self, raw: AIMessage) -> Any:
        name = self._target.tool["name"]
        context: dict[str, Any] = {
            "raw_message": raw,
            "status_code": 200,
            "request_id": raw.response_metadata.get("request_id"),
        }
        call = next((call for call in raw.tool_calls if call["name"] == name), None)
        if call is None:
            problem = f"The model called another tool, not {name!r}. Its calls are in raw_message."
            raise StructuredOutputError(problem, **context)
        try:
            return self._target.parse(call["args"])
        except ValueError as cause:
            problem = f"The answer does not match the schema {name!r}: {cause}"
            raise StructuredOutputError(problem, **context) from cause

    def _next_preview(self, chunk: AIMessageChunk) -> Any:
        for fragment in chunk.tool_call_chunks:
            if self._call_index is None and fragment["name"] == self._target.tool["name"]:
                self._call_index = fragment["index"]
            if fragment["index"] == self._call_index:
                self._arguments += fragment["args"] or ""
        if len(self._arguments) <= self._previewed_length * _GROWTH_BETWEEN_PREVIEWS:
            return None
        self._previewed_length = len(self._arguments)
        with suppress(ValueError):
            arguments = from_json(self._arguments, allow_partial="trailing-strings")
            preview = self._target.preview(arguments) if isinstance(arguments, dict) else None
            return None if preview == self._preview else preview
        return None
