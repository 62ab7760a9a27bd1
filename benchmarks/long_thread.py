"""What the middleware costs as a compacted thread grows: CPU for one turn, and stored bytes.

Each turn of the thread is a call with a result of 1,000 tokens, and it is summarized at 100k. The
middleware's share of a turn is its CPU beyond that of an agent which holds the same thread, and
sends the same request from a list that is ready.
"""

import argparse
import json
import statistics
import time

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.testing import Emulator

from .bill import TASK, read, text
from .measure import frozen_heap

TRIGGER = 100_000
TURNS_PER_CALL = 10  # most turns are written down and not run, or building would take minutes
SHOWN = 60_000  # a thread is measured once its request has about this many tokens


def respond(request):
    return text("Summary", 300) if "replaced by a summary" in request.prompt[-1000:] else "Done."


def agent_with(middleware):
    return create_agent(Emulator(respond).chat_model(), [read], middleware=middleware)


def turn(page):
    call = {"name": "read", "args": {"page": page}, "id": f"call_{page}"}
    return [
        AIMessage("", tool_calls=[call], additional_kwargs={"reasoning_content": "Read on."}),
        ToolMessage(text(f"Page {page}", 1000), tool_call_id=call["id"]),
    ]


def threads(lengths):
    """Yield a thread of at least each of these numbers of turns, with its actual number."""
    agent = agent_with(recommended_middleware(TRIGGER))
    messages, turns, shown = [HumanMessage(TASK)], 0, 0
    for length in lengths:
        while turns < length or not SHOWN <= shown < SHOWN + 12_000:
            added = [each for page in range(turns, turns + TURNS_PER_CALL) for each in turn(page)]
            messages = agent.invoke({"messages": [*messages, *added]})["messages"]
            turns += TURNS_PER_CALL
            shown = messages[-1].usage_metadata["input_tokens"]
        yield turns, [*messages, HumanMessage("Go on.", id="last")]


def milliseconds(agent, messages):
    start = time.process_time()
    agent.invoke({"messages": messages})
    return (time.process_time() - start) * 1000


def measure(messages, rounds):
    """Return the median CPU of a turn, and of the middleware's share of it."""
    shown = []

    @wrap_model_call
    def noting(request, handler):
        shown[:] = request.messages
        return handler(request)

    @wrap_model_call
    def replaying(request, handler):
        return handler(request.override(messages=shown))

    ours, bare = agent_with([*recommended_middleware(TRIGGER), noting]), agent_with([replaying])
    turns, shares = [], []
    with frozen_heap():
        for _ in range(rounds):
            turns.append(milliseconds(ours, messages))
            shares.append(turns[-1] - milliseconds(bare, messages))
    return statistics.median(turns), statistics.median(shares)


def record_bytes(messages):
    records = (message.response_metadata.get("deepseek_compaction") for message in messages)
    return sum(len(json.dumps(record)) for record in records if record)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_thread", description=__doc__)
    parser.add_argument("turns", nargs="*", type=int, default=[300, 3000])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(__doc__)
    print(f"{'Turns':>6}{'A turn':>12}{'Our share':>12}{'Records':>12}")
    for turns, messages in threads(sorted(arguments.turns)):
        whole, share = measure(messages, arguments.rounds)
        size = record_bytes(messages) / 1000
        print(f"{turns:>6}{whole:>9.0f} ms{share:>9.1f} ms{size:>9,.0f} kB", flush=True)


if __name__ == "__main__":
    main()
