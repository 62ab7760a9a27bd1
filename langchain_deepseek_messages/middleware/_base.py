"""What the middleware share: a base class, and access to the agent's model.

A middleware's logic is a flow (see `_flow/steps.py`), so sync and async agents run the same code.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableSerializable,
    RunnableWithFallbacks,
)
from langchain_core.runnables.configurable import DynamicRunnable

from .._config.call_config import CallConfig
from .._flow import drivers
from .._flow.steps import Flow, Invoke, Step
from .._request.messages import to_message
from ..chat_models import ChatDeepSeekMessages
from ..history._rounds import has_user_request

Response = ModelResponse[Any] | ExtendedModelResponse[Any]
Send = Callable[[ModelRequest[Any]], Step[ModelResponse[Any]]]
"""Makes the step that passes a request on to later middleware, and then to the model."""
Model = Runnable[Any, AIMessage]
InvokeModel = Callable[[Model, Any], Step[AIMessage]]
"""Makes the step that invokes a model with these messages."""
Hook = Callable[[InvokeModel, Model, SystemMessage | None, list[BaseMessage]], Flow[AIMessage]]
"""Gets the bound model, the agent's system prompt and the history, as they would be sent."""


class ModelCallMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    # Without it, each hook's span holds the whole thread. The model's own span still does.
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Response:
        return drivers.run(self._flow(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> Response:
        return await drivers.arun(self._flow(request, handler))

    def _flow(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Flow[Response]:
        send = partial(Invoke, handler, async_twin=handler)
        return self._call_model(request.override(messages=_as_messages(request.messages)), send)


def _as_messages(items: list[Any]) -> list[Any]:
    """Other middleware may have added dicts, pairs or strings, which a model takes too."""
    return [to_message(item, place) for place, item in enumerate(items)]


def is_users_turn(thread: Sequence[BaseMessage]) -> bool:
    """Return True if the user has said something since a model last replied."""
    return has_user_request(list(takewhile(lambda each: not _is_reply(each), reversed(thread))))


def _is_reply(message: BaseMessage) -> bool:
    """Middleware and clients write assistant messages too, but only a model's have metadata."""
    return isinstance(message, AIMessage) and bool(message.response_metadata)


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
    """Return the model that this run's config picks, if it is configurable."""
    if isinstance(model, DynamicRunnable):  # from `configurable_fields` or its alternatives
        chosen, _ = model.prepare()
        return chosen
    if isinstance(model, RunnableSerializable):  # unlike what `init_chat_model` leaves open
        return model
    # It has no public accessor, but it hands out the methods of the model that it would call.
    return getattr(getattr(model, "get_num_tokens_from_messages", None), "__self__", model)


def intercept(request: ModelRequest[Any], hook: Hook) -> ModelRequest[Any]:
    """Run a hook at the moment when the model is invoked, after all other middleware.

    deepagents puts middleware of its own behind the user's, so only the model sees the request
    that is really sent. Later middleware that swaps the model takes the hook away with it.
    """

    def run_hook(invoke: InvokeModel, model: Model, input: Any) -> Flow[AIMessage]:
        if not isinstance(input, list):  # not the agent's call, but some middleware's own
            return (yield from invoke(model, input))
        match messages := _as_messages(input):
            case [SystemMessage() as system, *history] if [system] != request.messages[:1]:
                return (yield from hook(invoke, model, system, history))
        return (yield from hook(invoke, model, None, messages))

    model: Any = _Intercepted(request.model, run_hook)
    return request.override(model=model)


def with_prompt(system: SystemMessage | None, history: list[BaseMessage]) -> list[BaseMessage]:
    return [system, *history] if system else history


class _Intercepted:
    """Passes for the model, even to `isinstance`, and routes its invocations through a hook."""

    __slots__ = ("_hook", "_model")

    def __init__(self, model: Any, hook: Callable[..., Flow[AIMessage]]) -> None:
        self._model = model
        self._hook = hook

    def __getattribute__(self, name: str) -> Any:
        if name in ("_hook", "_model", "invoke", "ainvoke"):
            return super().__getattribute__(name)
        found = getattr(self._model, name)
        if name in ("bind", "bind_tools", "with_config"):
            return lambda *args, **kwargs: _Intercepted(found(*args, **kwargs), self._hook)
        return found

    def __or__(self, other: Any) -> Any:
        return self._model | other

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return drivers.run(self._hook(_invoker(config, kwargs), self._model, input))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await drivers.arun(self._hook(_invoker(config, kwargs), self._model, input))


def _invoker(config: RunnableConfig | None, kwargs: dict[str, Any]) -> InvokeModel:
    return lambda model, input: Invoke(
        partial(model.invoke, **kwargs), input, config, async_twin=partial(model.ainvoke, **kwargs)
    )
