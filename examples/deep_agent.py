"""A deep agent whose subagent reads a long handbook. The profile gives both our middleware."""

from backend import chat_model
from deepagents import create_deep_agent

from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import register_deepagents_profile
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Reply

PAGES = 24
pages_read = []


def read_page(number: int) -> str:
    """Read one page of the handbook. The first is 1."""
    if number > PAGES:
        return "There is no such page."
    pages_read.append(number)
    return f"Page {number}. {'Keep the gate shut and the path clear. ' * 150}"


def script(request):
    """Play an agent that delegates, and a subagent that reads every page."""
    if "replaced by a summary" in request.prompt[-1000:]:
        return " ".join(f"Page {page} says to keep the gate shut." for page in pages_read)
    if len(pages_read) == PAGES:
        return "The handbook says to keep the gate shut and the path clear."
    if "task" in request.tool_names:
        task = {"description": "Read the handbook.", "subagent_type": "reader"}
        return Reply(thinking="It is long, so I delegate.", calls=[Call("task", task)])
    return Reply(thinking="Next.", calls=[Call("read_page", {"number": len(pages_read) + 1})])


register_deepagents_profile(trigger=20_000)
reader = {
    "name": "reader",
    "description": "Reads the handbook.",
    "system_prompt": "You read with care, a page at a time.",
    "tools": [read_page],
}
agent = create_deep_agent(chat_model(script, cache="documented"), subagents=[reader])

with track_spend(limit=0.50) as spend:
    messages = agent.invoke({"messages": "What does the handbook say?"})["messages"]

print(messages[-1].text)
print(explain_thread(messages))
print(f"With the subagent, which read {len(pages_read)} pages: ${spend.total:.4f}")
