"""The middleware that keeps an agent's prompt cache warm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    PrivateStateAttr,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from .._config.call_config import CallConfig
from .._request.tools import is_deferred, normalize_tool
from ..chat_models import ChatDeepSeekMessages
from ._base import ModelCallMiddleware, ModelCalls
from ._cache_plan import CachePlan, plan_request
from ._ledger import Ledger

_STATE_KEY = "deepseek_prompt_cache"


class _PromptCacheState(AgentState[Any]):
    deepseek_prompt_cache: NotRequired[Annotated[Ledger | None, PrivateStateAttr]]


class PromptCacheMiddleware(ModelCallMiddleware):
    """Keeps DeepSeek's prompt cache warm when other middleware changes the prompt or adds tools.

    The first prompt and tools stay as they were, and each change goes out as an update inside
    the history. List it last: it cannot see the changes of middleware that comes after it. With
    another model, or at an endpoint without in-history updates, it changes nothing.
    """

    state_schema = _PromptCacheState

    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        model: object = request.model
        if isinstance(model, RunnableWithFallbacks) and _config(model.runnable, {}):
            return (yield from self._call_with_fallbacks(request, model))
        plan = _plan(request, request.state.get(_STATE_KEY))
        if plan is None:
            return (yield request)
        try:
            response = yield _apply(plan, request)
        except ContextOverflowError:
            fresh = _plan(request, None) if plan.has_superseded_prompts else None
            if fresh is None:
                raise
            plan = fresh
            response = yield _apply(plan, request)
        ledger = plan.ledger_after(response.result)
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


def _plan(request: ModelRequest[Any], ledger: object) -> CachePlan | None:
    config = _config(request.model, {**request.model_settings, "tools": request.tools})
    if config is None:
        return None
    # A deferred tool is no part of the prompt until something reveals it.
    tools = {_name(tool): tool for tool in request.tools}
    can_hide = config.tools_in_history
    hidden = [tools.pop(name) for name in list(tools) if can_hide and is_deferred(tools[name])]
    plan = plan_request(ledger, request.system_message, request.messages, tools, config)
    return plan and replace(plan, tools=plan.tools + hidden)


def _config(model: object, arguments: Mapping[str, Any]) -> CallConfig | None:
    if isinstance(model, RunnableBinding):  # from `bind` or `with_config`
        return _config(model.bound, {**model.kwargs, **arguments})
    return CallConfig(model, arguments) if isinstance(model, ChatDeepSeekMessages) else None


def _name(tool: Any) -> str:
    return tool.name if isinstance(tool, BaseTool) else normalize_tool(tool, "A tool")["name"]


def _apply(plan: CachePlan, request: ModelRequest[Any]) -> ModelRequest[Any]:
    return request.override(system_message=plan.system, messages=plan.messages, tools=plan.tools)
