"""How much of a changing agent's input misses the prompt cache, on DeepSeek's rendered prompts."""

from itertools import pairwise

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.testing import Call, Emulator, Reply

TURNS = 30
GAINS_A_TOOL_AT = (10, 20)


def read(page: int) -> str:
    """Read a page of the handbook."""
    return f"Page {page} of the handbook says that all is well. " * 60


TOOLS = [StructuredTool.from_function(read, name=name) for name in ("read", "skim", "study")]


@wrap_model_call
def keep_changing(request, handler):
    turn = sum(isinstance(message, HumanMessage) for message in request.messages) - 1
    prompt = f"{'You are a careful research assistant. ' * 25}You are in phase {turn // 3}."
    tools = TOOLS[: 1 + sum(turn >= start for start in GAINS_A_TOOL_AT)]
    return handler(request.override(system_message=SystemMessage(prompt), tools=tools))


def respond(request):
    last = [turn for turn in request.body["messages"] if turn["role"] == "user"][-1]
    if last["content"][0]["type"] == "tool_result":
        return Reply("All is well.", thinking="The page is clear.")
    page = len(request.body["messages"])
    return Reply(thinking="I need that page.", calls=[Call("read", {"page": page})])


def run_agent(middleware):
    """Return the requests of the whole thread."""
    emulator = Emulator(respond)
    agent = create_agent(
        emulator.chat_model(),
        TOOLS,
        middleware=[keep_changing, *middleware],
        checkpointer=InMemorySaver(),
    )
    for turn in range(TURNS):
        agent.invoke({"messages": f"Question {turn}?"}, {"configurable": {"thread_id": "cache"}})
    return emulator.requests


def uncached_share(requests):
    cached = sum(request.cached_characters for request in requests)
    return 1 - cached / sum(len(request.prompt) for request in requests)


def rewritten_prompts(requests):
    return sum(not later.prompt.startswith(earlier.prompt) for earlier, later in pairwise(requests))
