"""The runnable that `with_structured_output` returns."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, Self

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ToolCallChunk,
    message_chunk_to_message,
)
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig
from pydantic_core import from_json

from .._admission.batches import MarksBatches
from ..errors import ContentRefusedError, DeepSeekError, ToolChoiceError
from .answer_check import ARGUMENT, AnswerCheck, Valid
from .partials import as_partial
from .target import Target

# For each output, we or LangChain parse all the arguments so far. Spacing the outputs by the
# arguments' growth keeps the total linear.
_GROWTH_BETWEEN_OUTPUTS = 1.05

_MAX_STALE_ANSWERS = 20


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
        self._shown_preview: Any = None
        """The preview as the caller got it."""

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
        previews = self._new_preview() if fragments else []
        if self._include_raw:
            return [*self._unshown_raw(), *(AddableDict(parsed=preview) for preview in previews)]
        return previews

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
        if not self._include_raw:
            value = self.result()
            if value is None or value != self._preview or self._shown_preview is not self._preview:
                yield value
            return
        yield from self._unshown_raw()
        result = self.result()
        if result["parsed"] is None and self._shown_preview is not None:
            yield AddableDict(parsed=self._shown_preview)  # the repeat withdraws it from the sum
        raw = result.pop("raw")
        yield AddableDict(result if self._pieces else {"raw": raw, **result})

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
        with suppress(Exception):  # the caller's class may refuse to be compared or subclassed
            arguments = from_json("".join(self._arguments), allow_partial="trailing-strings")
            preview = self._target.preview(arguments) if isinstance(arguments, dict) else None
            if not preview or preview == self._preview:
                return []
            # By itself, a value that cannot be added already gives way to the next.
            will_be_added = self._include_raw or hasattr(preview, "__add__")
            shown = as_partial(preview) if will_be_added else preview
            if shown is not None:
                self._preview, self._shown_preview = preview, shown
                return [shown]
        return []


def _added(pieces: list[Any]) -> Any:
    first, *rest = pieces
    return first + rest if rest else first


class StructuredOutput(MarksBatches, Runnable[LanguageModelInput, Any]):
    """Calls the model, and parses its answer.

    It is not `model | parser`, in which a missing answer could not become a `parsing_error`.
    """

    def __init__(
        self, model: Runnable[LanguageModelInput, AIMessage], target: Target, *, include_raw: bool
    ) -> None:
        self.model = model
        self._target = target
        self._include_raw = include_raw

    @property
    def InputType(self) -> Any:  # noqa: N802
        return self.model.InputType

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return self._call_with_config(self._invoke, input, config, **kwargs)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await self._acall_with_config(self._ainvoke, input, config, **kwargs)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        return self._transform_stream_with_config(iter([input]), self._stream, config, **kwargs)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        return self._atransform_stream_with_config(_only(input), self._astream, config, **kwargs)

    def _collector(self, generation: int = 0) -> Collector:
        """Each generation has a new cache key, to get past answers that a validator once took."""
        return Collector(AnswerCheck(self._target, generation), include_raw=self._include_raw)

    def _invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        for generation in range(_MAX_STALE_ANSWERS):
            with self._collector(generation) as collector:
                collector.add(self.model.invoke(input, config, **kwargs, **collector.given))
            if not collector.is_stale():
                break
        return collector.result()

    async def _ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        for generation in range(_MAX_STALE_ANSWERS):
            with self._collector(generation) as collector:
                collector.add(await self.model.ainvoke(input, config, **kwargs, **collector.given))
            if not await collector.ais_stale():
                break
        return collector.result()

    def _stream(self, inputs: Iterator[Any], config: Any = None, **kwargs: Any) -> Iterator[Any]:
        with self._collector() as collector:
            for chunk in self.model.stream(next(inputs), config, **kwargs, **collector.given):
                yield from collector.add(chunk)
        yield from collector.finish_stream()

    async def _astream(
        self, inputs: AsyncIterator[Any], config: Any = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        input = await anext(inputs)
        with self._collector() as collector:
            async for chunk in self.model.astream(input, config, **kwargs, **collector.given):
                for output in collector.add(chunk):
                    yield output
        for output in collector.finish_stream():
            yield output


async def _only(item: Any) -> AsyncIterator[Any]:
    yield item
