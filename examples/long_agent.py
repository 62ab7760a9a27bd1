"""An agent that reads a long handbook, with compaction, a loop guard and a warm cache."""

from backend import chat_model
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt

from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Reply

PAGES = 24


def read_page(number: int) -> str:
    """Read one page of the handbook. The first is 1."""
    if number > PAGES:
        return "There is no such page."
    return f"Page {number}. {'Keep the gate shut and the path clear. ' * 150}"


@dynamic_prompt
def with_progress(request):
    calls = sum(message.type == "tool" for message in request.state["messages"])
    return f"You read with care, a page at a time. You have made at least {calls // 5 * 5} calls."


pages_asked = []


def script(request):
    """Play a model that reads on past the last page, until it is told that it repeats itself."""
    if "replaced by a summary" in request.prompt[-1000:]:
        return " ".join(
            f"Page {page} says to keep the gate shut and the path clear." for page in pages_asked
        )
    if "the same tool calls" in request.prompt:
        return "The handbook says to keep the gate shut and the path clear."
    pages_asked.append(min(len(pages_asked), PAGES) + 1)
    return Reply(thinking="On to the next.", calls=[Call("read_page", {"number": pages_asked[-1]})])


agent = create_agent(
    chat_model(script, cache="documented"),
    [read_page],
    middleware=[with_progress, *recommended_middleware(trigger=15_000)],
)
with track_spend(limit=0.10) as spend:
    messages = agent.invoke({"messages": "Read the whole handbook. What does it say?"})["messages"]

print(messages[-1].text)
for row in explain_thread(messages).rows:
    if row.miss_cause:
        print(f"Reply {row.number} missed the cache: {row.miss_cause}")
(used,) = spend.by_model.values()
print(
    f"{len(messages)} messages, {used.requests} requests, {used.input_tokens:,} input tokens, "
    f"{used.cache_read_tokens / used.input_tokens:.0%} cached, ${spend.total:.4f}"
)
