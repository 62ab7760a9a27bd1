"""A streaming agent that thinks, calls two tools, and takes a second turn from its checkpoint."""

from itertools import groupby

from backend import chat_model
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Reply

THREAD = {"configurable": {"thread_id": "demo"}}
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
    for message, _ in agent.stream({"messages": question}, THREAD, stream_mode="messages"):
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


agent = create_agent(
    chat_model(SCRIPT),
    [get_weather, get_time],
    middleware=recommended_middleware(),
    checkpointer=InMemorySaver(),
)

with track_spend(limit=0.10) as spend:
    ask(agent, "What are the weather and the time in Hangzhou?")
    ask(agent, "Do I need an umbrella?")

print(f"[spend] about {spend.total:.6f} {spend.currency}\n")
print(explain_thread(agent.get_state(THREAD).values["messages"]))
