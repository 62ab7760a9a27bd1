"""A chat backend for many tenants, on one model and one agent.

Each tenant has a key, a `user_id` and a budget. Reasoning is streamed, an upload that cannot be
read is reported to its user, and a reply that is stopped stays in the thread as far as it came.
`ChatBackend` knows no web framework: give it a `send` that writes to your WebSocket.
"""

import asyncio
import base64
import logging
import os
from contextlib import ExitStack, aclosing
from contextvars import Context, ContextVar
from dataclasses import dataclass, field

from backend import chat_model
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import (
    ContentRefusedError,
    SpendLimitError,
    UnsupportedContentError,
)
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Reply, Stall

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tenant:
    id: str
    key: str = field(repr=False)
    budget: float  # in USD. After a restart, pass what is left of it


TENANT: ContextVar[Tenant] = ContextVar("tenant")
# The model asks these on every call, so they hold for side calls such as summaries too.
TENANT_SETTINGS = {"api_key": lambda: TENANT.get().key, "user_id": lambda: TENANT.get().id}


class ChatBackend:
    def __init__(self, model, checkpointer, tools=()):
        middleware = [
            CompactionMiddleware(),
            LoopGuardMiddleware(),
            ModerationRecoveryMiddleware(),
            PromptCacheMiddleware(),
        ]
        self._agent = create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)
        self._contexts, self._turns, self._budgets = {}, {}, ExitStack()
        self.spend = {}

    def add_tenant(self, tenant):
        """Open one budget, which all of the tenant's turns share, even concurrent ones."""
        context = self._contexts[tenant.id] = Context()
        context.run(TENANT.set, tenant)
        budget = track_spend(limit=tenant.budget)
        self.spend[tenant.id] = context.run(self._budgets.enter_context, budget)

    async def chat(self, tenant_id, thread, content, send):
        """Run one turn, and await `send(kind, text)` for each thing that the user should see."""
        key = tenant_id, thread
        if key in self._turns:
            await send("error", "Wait for the reply, or stop it.")
            return
        turn = self._turn(_config(*key), HumanMessage(content), send)
        self._turns[key] = asyncio.create_task(turn, context=self._contexts[tenant_id].copy())
        try:
            await self._turns[key]
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():  # not the button: the handler is being ended
                raise
            await send("stopped", "")
        finally:
            del self._turns[key]

    def stop(self, tenant_id, thread):
        """The stop button. A second press must not interrupt the saving of the partial reply."""
        turn = self._turns.get((tenant_id, thread))
        if turn and not turn.cancelling():
            turn.cancel()

    async def history(self, tenant_id, thread):
        state = await self._agent.aget_state(_config(tenant_id, thread))
        return state.values.get("messages", [])

    async def _turn(self, config, message, send):
        shown = []  # the chunks of the latest reply
        stream = self._agent.astream({"messages": [message]}, config, stream_mode="messages")
        try:
            async with aclosing(stream):
                async for chunk, _ in stream:
                    if isinstance(chunk, AIMessageChunk):
                        if shown and shown[0].id != chunk.id:
                            shown.clear()
                        shown.append(chunk)
                    if isinstance(chunk, AIMessage):
                        await _show(chunk, send)
        except BaseException as error:  # the stop button, a client that has gone, or a failed call
            await self._keep(shown, config)
            if not isinstance(error, DeepSeekError):
                raise
            await send("error", _for_the_user(error))

    async def _keep(self, chunks, config):
        """Save an unfinished reply's words. Its tool calls may be cut, so they are left out."""
        if not chunks:
            return
        partial = chunks[0] + chunks[1:]
        saved = (await self._agent.aget_state(config)).values["messages"]
        if all(message.id != partial.id for message in saved):  # or else it had ended already
            reasoning = {
                "reasoning_content": partial.additional_kwargs.get("reasoning_content", "")
            }
            kept = AIMessage(partial.text, additional_kwargs=reasoning, id=partial.id)
            await self._agent.aupdate_state(config, {"messages": [kept]}, as_node="model")


def upload(data, mime_type, filename):
    """Return the content block for a file, with the type and name that the browser gave."""
    encoded = base64.b64encode(data).decode()
    return {"type": "file", "base64": encoded, "mime_type": mime_type, "filename": filename}


def _config(tenant_id, thread):
    return {"configurable": {"thread_id": repr((tenant_id, thread))}}


async def _show(chunk, send):
    if thought := chunk.additional_kwargs.get("reasoning_content"):
        await send("reasoning", thought)
    if chunk.text:
        await send("text", chunk.text)
    if chunk.response_metadata.get("stop_reason") == "refusal":
        await send("retract", "Moderation refused this reply.")


def _for_the_user(error):
    if isinstance(error, UnsupportedContentError):
        return "That file cannot be read. Send an image, a PDF, an Office file or UTF-8 text."
    if isinstance(error, SpendLimitError):
        return "Your budget is used up."
    if isinstance(error, ContentRefusedError):
        return "Moderation refused this message."
    logger.error("A turn of %s failed", TENANT.get().id, exc_info=error)
    return "Something went wrong. Try again."


SCRIPT = [
    Reply("Sales rose from 10 to 14.", thinking="The file has two rows."),
    Stall(
        Reply("Once upon a time, there was a shop that grew.", thinking="A story."),
        seconds=5,
        after=-5,
    ),
    Reply("You stopped me in the first sentence.", thinking="My last reply breaks off."),
]


async def main():
    backend = ChatBackend(chat_model(SCRIPT, **TENANT_SETTINGS), InMemorySaver())
    key = os.environ.get("DEEPSEEK_API_KEY", "scripted")
    backend.add_tenant(Tenant("acme", key, budget=0.10))
    backend.add_tenant(Tenant("globex", key, budget=0))

    async def ask(tenant_id, question, *files, stop_at=None):
        screen = {}

        async def send(kind, text):
            screen[kind] = screen.get(kind, "") + text
            if kind == stop_at:
                backend.stop(tenant_id, "demo")

        await backend.chat(tenant_id, "demo", [question, *files], send)
        print(f"[{tenant_id}] {question}", *(f"[{k}] {v}" for k, v in screen.items()), "", sep="\n")

    await ask("acme", "Read this.", upload(b"PK\x03\x04", "application/zip", "sales.zip"))
    await ask("acme", "And this?", upload(b"month,sales\n1,10\n2,14\n", "text/csv", "sales.csv"))
    await ask("acme", "Tell it as a long story.", stop_at="text")
    await ask("acme", "Where did I stop you?")
    await ask("globex", "Hello.")
    for tenant_id, spend in backend.spend.items():
        print(f"{tenant_id} has spent ${spend.total:.6f}")


if __name__ == "__main__":
    asyncio.run(main())
