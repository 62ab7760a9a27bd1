"""The runnable that `bind` returns."""

from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding

from .._support.reporting import warn
from .._wire.blocks import server_tool_type
from ..errors import SettingsWarning
from .arguments import BOUND_CREDENTIALS, BOUND_HEADERS, CREDENTIALS, TOOL_ARGUMENTS
from .peers import SPELLINGS
from .secrets import hide_secrets

# These depend on the model's settings, but take no arguments.
_FROM_SETTINGS = frozenset(
    {"aget_balance", "alist_models", "files", "get_balance", "list_models", "profile"}
)


class ModelBinding(RunnableBinding[LanguageModelInput, AIMessage]):
    """A model with bound settings. LangChain's own class drops them at the model's methods."""

    def bind(self, **kwargs: Any) -> "ModelBinding":
        """Bind more settings. Each replaces an earlier one, in whatever spelling."""
        replaced = {_meaning(name) for name, value in kwargs.items() if value is not None}
        kept = {name: self.kwargs[name] for name in self.kwargs if _meaning(name) not in replaced}
        return self.model_copy(update={"kwargs": _marked(kept | hide_secrets(kwargs))})

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "ModelBinding":
        """Bind tools, in place of any earlier ones and of their choice."""
        return self._without(*TOOL_ARGUMENTS).bind(**self._model.bind_tools(tools, **kwargs).kwargs)

    def with_structured_output(
        self, schema: Any = None, *, tools: Sequence[Any] | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Like the model's method. Of the bound tools, those that run on the server are kept."""
        bound = list(self.kwargs.get("tools") or ())
        kept = [tool for tool in bound if server_tool_type(tool)]
        if len(kept) < len(bound):
            warn(
                "with_structured_output leaves out the bound tools that do not run on the server, "
                "since it cannot run them. Use create_agent with a response_format.",
                SettingsWarning,
            )
        structured = self._model.with_structured_output(
            schema, tools=[*kept, *(tools or ())], **kwargs
        )
        structured.model = self._without("response_format").bind(**structured.model.kwargs)
        return structured  # type: ignore[no-any-return]

    def count_tokens(self, messages: Any, tools: Sequence[Any] | None = None, **kwargs: Any) -> Any:
        return self._model.count_tokens(messages, **self._for_count(tools, kwargs))

    def acount_tokens(
        self, messages: Any, tools: Sequence[Any] | None = None, **kwargs: Any
    ) -> Any:
        return self._model.acount_tokens(messages, **self._for_count(tools, kwargs))

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> Any:
        tools = self.kwargs.get("tools") if tools is None else tools
        return self._model._with_arguments(self.kwargs).get_num_tokens_from_messages(
            messages, tools
        )

    def __getattr__(self, name: str) -> Any:
        if name in _FROM_SETTINGS:
            return getattr(self._model._with_arguments(self.kwargs), name)
        return super().__getattr__(name)

    @property
    def _model(self) -> Any:
        return self.bound

    def _without(self, *names: str) -> "ModelBinding":
        kwargs = {name: value for name, value in self.kwargs.items() if name not in names}
        return self.model_copy(update={"kwargs": kwargs})

    def _for_count(self, tools: Sequence[Any] | None, kwargs: dict[str, Any]) -> Mapping[str, Any]:
        binding = self if tools is None else self.bind_tools(tools)
        return binding.bind(**kwargs).kwargs

    @classmethod
    def lc_id(cls) -> list[str]:
        """Dump as LangChain's own class, which `loads` knows."""
        return RunnableBinding.lc_id()

    def __reduce__(self) -> tuple[Any, ...]:
        """Have the model bind anew, so that stored data names no private class."""
        return methodcaller("bind"), (self.bound,), self.__getstate__()


def _meaning(spelling: str) -> str:
    name = SPELLINGS.get(spelling, spelling)
    return "credential" if name in CREDENTIALS else name


def _marked(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Note the credentials and headers that are bound, since LangChain mixes in a call's."""
    names = [name for name in kwargs if _meaning(name) == "credential"]
    marks = {BOUND_CREDENTIALS: names, BOUND_HEADERS: kwargs.get("default_headers")}
    own = {name: value for name, value in kwargs.items() if name not in marks}
    return own | {name: value for name, value in marks.items() if value}
