"""The runnable that `with_structured_output` returns."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig

from .answer_check import AnswerCheck
from .collector import Collector
from .target import Target

_MAX_STALE_ANSWERS = 20


class StructuredOutput(Runnable[LanguageModelInput, Any]):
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
