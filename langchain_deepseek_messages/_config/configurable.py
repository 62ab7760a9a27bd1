"""Configurable models that stay configurable once tools or a schema are bound.

LangChain's own classes pass `bind_tools` and `with_structured_output` on to their default model,
and so drop whatever a later call configures.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.runnables.configurable import (
    RunnableConfigurableAlternatives,
    RunnableConfigurableFields,
)

from .._admission.batches import MarksBatches
from .binding import ModelBinding


# With type arguments, pydantic would try to turn the model into the class that they make.
class ConfigurableFields(MarksBatches, RunnableConfigurableFields):  # type: ignore[type-arg]
    """Binds around itself, so that each call still builds the model that it configures."""

    def bind(self, **kwargs: Any) -> ModelBinding:
        return ModelBinding(bound=self, kwargs={}, config={}).bind(**kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> ModelBinding:
        return self.bind(**self._model.bind_tools(tools, **kwargs).kwargs)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        # By this annotation, `with_fallbacks` knows to call the method on each of its models.
        structured = self._model.with_structured_output(*args, **kwargs)
        structured.model = self.bind(**structured.model.kwargs)
        return structured  # type: ignore[no-any-return]

    def configurable_alternatives(self, *args: Any, **kwargs: Any) -> "ConfigurableAlternatives":
        return ConfigurableAlternatives(**vars(super().configurable_alternatives(*args, **kwargs)))

    @property
    def _model(self) -> Any:
        return self.default

    @classmethod
    def lc_id(cls) -> list[str]:
        """Dump as LangChain's own class, which `loads` knows."""
        return RunnableConfigurableFields.lc_id()

    def __reduce__(self) -> tuple[Any, ...]:
        """Have the model make it anew, so that stored data names no private class."""
        return methodcaller("configurable_fields"), (self.default,), self.__getstate__()


class ConfigurableAlternatives(MarksBatches, RunnableConfigurableAlternatives):  # type: ignore[type-arg]
    """Binds to each alternative, since each provider has its own form for tools."""

    def bind_tools(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return self._with_each(methodcaller("bind_tools", *args, **kwargs))

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return self._with_each(methodcaller("with_structured_output", *args, **kwargs))

    def _with_each(self, change: Callable[[Any], Any]) -> "ConfigurableAlternatives":
        """Change an alternative only when it is chosen, since it may have no such method."""
        changed = {
            name: partial(_changed, each, change) for name, each in self.alternatives.items()
        }
        return self.model_copy(update={"default": change(self.default), "alternatives": changed})

    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableConfigurableAlternatives.lc_id()


def _changed(alternative: Any, change: Callable[[Any], Any]) -> Any:
    return change(alternative if isinstance(alternative, Runnable) else alternative())
