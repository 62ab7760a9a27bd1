"""Gives the model a tool in the middle of a thread, and keeps the cached prefix."""

from backend import chat_model
from langchain_core.messages import HumanMessage, SystemMessage

from langchain_deepseek_messages.testing import Call, Reply

SCRIPT = ["Hello!", Reply(calls=[Call("get_time")])]
GET_TIME = {"name": "get_time", "description": "Get the time.", "input_schema": {"type": "object"}}


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"Sunny in {city}"


model = chat_model(SCRIPT).bind_tools([get_weather])
history = [SystemMessage("You are a concierge."), HumanMessage("Hello.")]
history.append(model.invoke(history))

addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": GET_TIME}}
reply = model.invoke([*history, HumanMessage("What time is it?"), SystemMessage([addition])])

print("Called:", *(call["name"] for call in reply.tool_calls))
print("Input tokens of the first turn:", history[-1].usage_metadata["input_tokens"])
print("Cached in the second:", reply.usage_metadata["input_token_details"]["cache_read"])
