"""The middleware that keeps an agent's prompt cache warm."""

from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    PrivateStateAttr,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableWithFallbacks
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from .._request.tools import Tools, is_deferred, normalize_tools
from ._base import ModelCallMiddleware, ModelCalls
from ._cache_plan import CachePlan, plan_request
from ._ledger import Ledger
from ._models import Invocations, Model, config_of, intercept, with_prompt
from ._summary_request import answer_tool_names

_STATE_KEY = "deepseek_prompt_cache"


class _PromptCacheState(AgentState[Any]):
    deepseek_prompt_cache: NotRequired[Annotated[Ledger | None, PrivateStateAttr]]


class PromptCacheMiddleware(ModelCallMiddleware):
    """Keeps DeepSeek's prompt cache warm when other middleware changes the prompt or adds tools.

    The first prompt and tools stay as they were, and each change goes out as an update inside
    the history. It acts after all other middleware, wherever it is listed. With another model, or
    at an endpoint without in-history updates, it changes nothing.
    """

    state_schema = _PromptCacheState

    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        model: object = request.model
        if isinstance(model, RunnableWithFallbacks) and config_of(model.runnable, {}):
            return (yield from self._call_with_fallbacks(request, model))
        if config_of(model, {}) is None:
            return (yield request)
        planner = _Planner(request)
        response = yield intercept(request, planner.invoke)
        ledger = next(
            filter(None, (planner.ledgers.get(each.id) for each in response.result)), None
        )
        if ledger is None or ledger == request.state.get(_STATE_KEY):
            return response
        return ExtendedModelResponse(response, Command(update={_STATE_KEY: ledger}))

    def _call_with_fallbacks(
        self, request: ModelRequest[Any], models: RunnableWithFallbacks[Any, Any]
    ) -> ModelCalls:
        """Try each model in turn, so that no other provider is sent DeepSeek's updates."""
        errors = []
        for model in models.runnables:
            try:
                return (yield from self._call_model(request.override(model=model)))  # type: ignore[arg-type]
            except (GeneratorExit, GraphBubbleUp):
                raise
            except models.exceptions_to_handle as error:
                errors.append(error)
        raise errors[0]


class _Planner:
    """Rewrites what the model is finally invoked with."""

    def __init__(self, request: ModelRequest[Any]) -> None:
        self._stored = request.state.get(_STATE_KEY)
        self._answer_tools = answer_tool_names(request)
        self.ledgers: dict[str | None, Ledger] = {}
        """What to store, by the id of each reply. Other middleware may ask for several."""

    def invoke(
        self, model: Model, system: SystemMessage | None, history: list[BaseMessage]
    ) -> Invocations:
        plan = self._plan(self._stored, model, system, history)
        if plan is None:
            return (yield model, with_prompt(system, history))
        try:
            reply = yield _apply(plan, model)
        except ContextOverflowError:
            fresh = plan.has_superseded_prompts and self._plan(None, model, system, history)
            if not fresh:
                raise
            plan = fresh
            reply = yield _apply(plan, model)
        self.ledgers[reply.id] = plan.ledger_after(reply.id or "")
        return reply

    def _plan(
        self, ledger: object, model: Model, system: SystemMessage | None, history: list[BaseMessage]
    ) -> CachePlan | None:
        config = config_of(model, {})
        assert config is not None  # only this package's models are intercepted
        tools = {tool["name"]: tool for tool in normalize_tools(config.tools)}
        # A deferred tool is no part of the prompt until something reveals it. Answer tools go last.
        untracked = [
            tools.pop(name)
            for name, tool in list(tools.items())
            if name in self._answer_tools or (config.tools_in_history and is_deferred(tool))
        ]
        plan = plan_request(ledger, system, history, tools, config)
        return plan and replace(plan, tools=plan.tools + untracked)


def _apply(plan: CachePlan, model: Model) -> tuple[Model, list[BaseMessage]]:
    bound = model.bind(tools=Tools(plan.tools)) if plan.tools else model
    return bound, with_prompt(plan.system, plan.messages)
