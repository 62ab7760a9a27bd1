"""A streaming agent that thinks, calls two tools, and takes a second turn from its checkpoint."""

from itertools import groupby

from backend import chat_model
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.testing import Call, Reply

SCRIPT = [
    Reply(
        thinking="I need the weather and the time, and can ask for both at once.",
        calls=[Call("get_weather", {"city": "Hangzhou"}), Call("get_time", {"city": "Hangzhou"})],
    ),
    Reply("It is 14:30 in Hangzhou, 18 °C with light rain.", thinking="I have both results."),
    Reply("Yes, take one: it is raining.", thinking="The weather tool already said rain."),
]


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"18 °C and light rain in {city}"


def get_time(city: str) -> str:
    """Get the local time in a city."""
    return f"14:30 in {city}"


def pieces(agent, question):
    """Yield a label and some text for each part of the turn, as it arrives."""
    thread = {"configurable": {"thread_id": "demo"}}
    for message, _ in agent.stream({"messages": question}, thread, stream_mode="messages"):
        if isinstance(message, ToolMessage):
            yield message.name, message.text
        elif thought := message.additional_kwargs.get("reasoning_content"):
            yield "thinking", thought
        elif message.text:
            yield "answer", message.text


def ask(agent, question):
    print(f"[user] {question}")
    for label, run in groupby(pieces(agent, question), key=lambda piece: piece[0]):
        print(f"[{label}] ", end="")
        for _, text in run:
            print(text, end="", flush=True)
        print()
    print()


agent = create_agent(chat_model(SCRIPT), [get_weather, get_time], checkpointer=InMemorySaver())

with get_usage_metadata_callback() as meter:
    ask(agent, "What are the weather and the time in Hangzhou?")
    ask(agent, "Do I need an umbrella?")

for name, usage in meter.usage_metadata.items():
    cached = usage["input_token_details"]["cache_read"]
    print(f"[usage] {name}: {usage['input_tokens']} tokens in ({cached} cached), ", end="")
    print(f"{usage['output_tokens']} out")
