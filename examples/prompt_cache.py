"""An agent whose system prompt grows every turn, with and without the recommended middleware."""

from itertools import repeat

from backend import chat_model
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.middleware import recommended_middleware


@dynamic_prompt
def with_progress(request):
    done = [f"Page {page} is done." for page in range(len(request.messages) // 2)]
    return " ".join(["You take notes. Reply with one word.", *done])


def cached_share_of_last_turn(model, middleware, topic):
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for page in range(6):
        notes = f"Page {page} on {topic}: all is well. " * 100
        state = agent.invoke({"messages": notes}, {"configurable": {"thread_id": topic}})
    usage = state["messages"][-1].usage_metadata
    return usage["input_token_details"]["cache_read"] / usage["input_tokens"]


model = chat_model(repeat("Noted."))
without = cached_share_of_last_turn(model, [with_progress], "tea")
with_it = cached_share_of_last_turn(model, [with_progress, *recommended_middleware()], "rice")
print(f"Cached input on the sixth turn: {without:.0%} without the middleware, {with_it:.0%} with.")
