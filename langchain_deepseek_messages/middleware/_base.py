"""What the middleware share: a base class, and access to the agent's model.

A middleware's logic is a flow (see `_flow/steps.py`), so sync and async agents run the same code.
"""

from collections.abc import Awaitable, Callable, Generator, Mapping
from contextlib import closing
from typing import Any, TypeVar

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableSerializable,
    RunnableWithFallbacks,
)

from .._config.call_config import CallConfig
from .._request.roles import to_message
from ..chat_models import ChatDeepSeekMessages

_Call = TypeVar("_Call")
_Outcome = TypeVar("_Outcome")
_Result = TypeVar("_Result")

Response = ModelResponse[Any] | ExtendedModelResponse[Any]
Requests = Generator[ModelRequest[Any], ModelResponse[Any], _Result]
"""Yields each request to make, and gets back its response or its exception."""
ModelCalls = Requests[Response]
Model = Runnable[Any, AIMessage]
Invocations = Generator[tuple[Model, list[BaseMessage]], AIMessage, AIMessage]
"""Yields each model to invoke, with its input, and gets back the reply or the exception."""
Hook = Callable[[Model, SystemMessage | None, list[BaseMessage]], Invocations]
"""Gets the bound model, the agent's system prompt and the history, as they would be sent."""


class ModelCallMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        raise NotImplementedError

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        return drive(self._call_model(_with_messages(request)), handler)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Response:
        return await adrive(self._call_model(_with_messages(request)), handler)


def _with_messages(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Other middleware may have added dicts, pairs or strings, which a model takes too."""
    messages: Any = [to_message(item, place) for place, item in enumerate(request.messages)]
    return request.override(messages=messages)


def drive(calls: Generator[_Call, _Outcome, _Result], make: Callable[[_Call], _Outcome]) -> _Result:
    """Make each call that a generator yields, and return what it returns."""
    with closing(calls):
        try:
            call = next(calls)
            while True:
                try:
                    outcome = make(call)
                except Exception as error:
                    call = calls.throw(error)
                else:
                    call = calls.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


async def adrive(
    calls: Generator[_Call, _Outcome, _Result], make: Callable[[_Call], Awaitable[_Outcome]]
) -> _Result:
    with closing(calls):
        try:
            call = next(calls)
            while True:
                try:
                    outcome = await make(call)
                except Exception as error:
                    call = calls.throw(error)
                else:
                    call = calls.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def config_of(model: object, arguments: Mapping[str, Any]) -> CallConfig | None:
    """Return the settings of this package's model, bound or not, or None for any other."""
    model = _selected(model)
    if isinstance(model, RunnableBinding):  # from `bind` or `with_config`
        rebound: Any = model.bind(**arguments)  # which knows each setting's other spellings
        return config_of(model.bound, rebound.kwargs)
    return CallConfig(model, arguments) if isinstance(model, ChatDeepSeekMessages) else None


def first_choice(model: Any) -> Any:
    return _selected(model.runnable if isinstance(model, RunnableWithFallbacks) else model)


def _selected(model: object) -> object:
    """Return the model that this run's config picks, if `init_chat_model` left that open."""
    if isinstance(model, RunnableSerializable):  # unlike a configurable model
        return model
    # It has no public accessor, but it hands out the methods of the model that it would call.
    return getattr(getattr(model, "get_num_tokens_from_messages", None), "__self__", model)


def intercept(request: ModelRequest[Any], hook: Hook) -> ModelRequest[Any]:
    """Run a hook after all other middleware, wherever in the list the caller is.

    deepagents puts middleware of its own behind the user's, so only the model sees the request
    that is really sent. Middleware that swaps the model takes the hook away with it.
    """

    def split(model: Model, messages: list[BaseMessage]) -> Invocations:
        match messages:
            case [SystemMessage() as system, *history] if [system] != request.messages[:1]:
                return hook(model, system, history)
        return hook(model, None, messages)

    model: Any = _Intercepted(request.model, split)
    return request.override(model=model)


def with_prompt(system: SystemMessage | None, history: list[BaseMessage]) -> list[BaseMessage]:
    return [system, *history] if system else history


class _Intercepted:
    """Passes for the model, even to `isinstance`, and routes its invocations through a hook."""

    __slots__ = ("_hook", "_model")

    def __init__(self, model: Any, hook: Callable[[Model, list[BaseMessage]], Invocations]) -> None:
        self._model = model
        self._hook = hook

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return super().__getattribute__(name)
        found = getattr(self._model, name)
        if name in ("bind", "bind_tools", "with_config"):
            return lambda *args, **kwargs: _Intercepted(found(*args, **kwargs), self._hook)
        return found

    def __or__(self, other: Any) -> Any:
        return self._model | other

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        calls = self._invocations(input)
        return drive(calls, lambda call: call[0].invoke(call[1], config, **kwargs))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        calls = self._invocations(input)
        return await adrive(calls, lambda call: call[0].ainvoke(call[1], config, **kwargs))

    def _invocations(self, input: Any) -> Invocations:
        if isinstance(input, list):
            messages = [to_message(item, place) for place, item in enumerate(input)]
            return (yield from self._hook(self._model, messages))
        return (yield self._model, input)  # not the agent's call, but some middleware's own


_OWN_NAMES = frozenset({"_hook", "_model", "_invocations", "invoke", "ainvoke"})
