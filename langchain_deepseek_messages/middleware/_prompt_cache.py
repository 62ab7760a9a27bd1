"""The middleware that keeps an agent's prompt cache warm."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.types import Command

from .._config.call_config import CallConfig
from .._request.tools import is_deferred, normalize_tool
from ..chat_models import ChatDeepSeekMessages
from ._ledger import CachePlan, Ledger, plan_request

_STATE_KEY = "deepseek_prompt_cache"

_Response = ModelResponse[Any] | ExtendedModelResponse[Any]


class _State(AgentState[Any]):
    deepseek_prompt_cache: NotRequired[Annotated[Ledger | None, PrivateStateAttr]]


class PromptCacheMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Keeps DeepSeek's prompt cache warm when other middleware changes the prompt or adds tools.

    The first prompt and tools stay as they were, and each change goes out as an update inside
    the history. List it last: it cannot see the changes of middleware that comes after it. With
    another model, or on a route without in-history updates, it changes nothing.
    """

    state_schema = _State

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> _Response:
        plan = _plan(request)
        return _record(handler(_apply(plan, request)), plan, request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> _Response:
        plan = _plan(request)
        return _record(await handler(_apply(plan, request)), plan, request)


def _plan(request: ModelRequest[Any]) -> CachePlan | None:
    config = _config(request.model, request.model_settings)
    if config is None:
        return None
    # A deferred tool is no part of the prompt until something reveals it.
    tools = {_name(tool): tool for tool in request.tools}
    can_hide = config.tools_in_history
    hidden = [tools.pop(name) for name in list(tools) if can_hide and is_deferred(tools[name])]
    ledger = request.state.get(_STATE_KEY)
    plan = plan_request(ledger, request.system_message, request.messages, tools, config)
    return plan and replace(plan, tools=plan.tools + hidden)


def _config(model: object, arguments: Mapping[str, Any]) -> CallConfig | None:
    if isinstance(model, RunnableBinding):  # from `bind` or `with_config`
        return _config(model.bound, {**model.kwargs, **arguments})
    if not isinstance(model, ChatDeepSeekMessages):
        return None
    return CallConfig(model, arguments)


def _name(tool: Any) -> str:
    return tool.name if isinstance(tool, BaseTool) else normalize_tool(tool, "A tool")["name"]


def _apply(plan: CachePlan | None, request: ModelRequest[Any]) -> ModelRequest[Any]:
    if plan is None:
        return request
    return request.override(system_message=plan.system, messages=plan.messages, tools=plan.tools)


def _record(
    response: ModelResponse[Any], plan: CachePlan | None, request: ModelRequest[Any]
) -> _Response:
    ledger = plan and plan.ledger_after(response.result)
    if ledger is None or ledger == request.state.get(_STATE_KEY):
        return response
    return ExtendedModelResponse(response, Command(update={_STATE_KEY: ledger}))
