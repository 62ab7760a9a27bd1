"""The runnable that `bind` returns."""

from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableBinding

from .arguments import hide_secrets


class ModelBinding(RunnableBinding[LanguageModelInput, AIMessage]):
    """A model with bound settings, which hides the secrets of every further `bind` too."""

    def bind(self, **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return super().bind(**hide_secrets(kwargs))

    @classmethod
    def lc_id(cls) -> list[str]:
        """Dump as LangChain's own class, which `loads` knows."""
        return RunnableBinding.lc_id()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as LangChain's own class too, so that stored data names no private one."""
        return RunnableBinding.model_construct, (), self.__getstate__()
