"""An agent for many tenants on LangGraph's server. Run `langgraph dev` in this folder.

It uses the emulator. For DeepSeek, set LIVE=1 and each tenant's key, such as ACME_DEEPSEEK_API_KEY.
"""

import os
import time
from contextlib import asynccontextmanager
from contextvars import ContextVar

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langgraph_sdk.runtime import ServerRuntime
from tenants import TENANTS, Tenant

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import SpendStore, track_spend

PROMPT = "You help the customers of a shop. Refund an order only if it arrived damaged."
TENANT: ContextVar[Tenant] = ContextVar("tenant")


def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


@wrap_model_call
async def without_system_messages(request, handler):
    """A client can put any message in its thread, and a system message would change the prompt."""
    allowed = [each for each in request.messages if each.type in ("human", "ai", "tool")]
    return await handler(request.override(messages=allowed))


def on_the_emulator():
    """Return the settings that make an emulator stand for DeepSeek."""
    from langchain_deepseek_messages.testing import Emulator

    url = os.environ.get("EMULATOR_URL") or Emulator(lambda _: "This is scripted.").serve().base_url
    return {
        "base_url": url,
        "api_key": lambda: TENANT.get().key or "scripted",
        "models": {
            "deepseek-flash": {"prices": {"input": 0.3, "cache_read": 0.006, "output": 1.2}}
        },
        "mid_conversation_system_messages": True,
    }


settings = {
    "api_key": lambda: TENANT.get().key,
    "user_id": lambda: TENANT.get().id,
    "max_tokens": 8000,  # each call reserves this much of its tenant's budget
}
if os.environ.get("LIVE") != "1":
    settings |= on_the_emulator()

budgets = SpendStore(os.environ.get("SPEND_DATABASE_URL", "sqlite:///spend.db"))
agent = create_agent(
    ChatDeepSeekMessages(**settings),
    [refund],
    system_prompt=PROMPT,
    middleware=[
        without_system_messages,
        HumanInTheLoopMiddleware({"refund": True}),
        *recommended_middleware(trigger=100_000),
    ],
)


@asynccontextmanager
async def agent_for_run(runtime: ServerRuntime):
    """The server enters this for each run, and also to read or update a thread."""
    if runtime.execution_runtime is None:
        yield agent
        return
    tenant, month = TENANTS[runtime.ensure_user().identity], time.strftime("%Y-%m", time.gmtime())
    TENANT.set(tenant)
    with track_spend(tenant.monthly_budget, store=budgets, name=f"{tenant.id}/{month}"):
        yield agent
