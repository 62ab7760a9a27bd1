"""One checkpointed thread, for hundreds of turns in a small window, under faults drawn at random.

It fails if any turn fails twice in a row.
"""

import argparse
import base64
import random
import warnings
from collections import Counter
from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, dynamic_prompt
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages import DeepSeekError, DeepSeekWarning
from langchain_deepseek_messages.middleware import CompactionMiddleware, recommended_middleware
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall, Status

WINDOW = 48_000
THREAD = {"configurable": {"thread_id": "endurance"}}
FORBIDDEN = "a forbidden word"
DEAD_LINK = "https://a.example/gone.png"


def _file(kind, data, mime_type):
    return [{"type": kind, "base64": base64.b64encode(data).decode(), "mime_type": mime_type}]


TOOL_FAULTS = {
    "svg": _file("image", b"<svg/>", "image/svg+xml"),
    "zip": _file("file", b"PK\x03\x04\x00", "application/zip"),
    "cut base64": [{"type": "image", "base64": "iVBORw0KGgoAA", "mime_type": "image/png"}],
    "link to a PDF": [{"type": "file", "url": "https://a.example/a.pdf"}],
    "refused image": [{"type": "image", "url": DEAD_LINK}],
    "refused upload": _file("file", b"%PDF-1.4 locked", "application/pdf"),
    "record": [{"type": "function_call", "name": "main"}],
    "refused result": f"This page has {FORBIDDEN}.",
}
MODEL_FAULTS = ("long thinking", "refused reply", "cut thinking", "stalled thinking", "cut answer")
FAULTS = (*TOOL_FAULTS, *MODEL_FAULTS, "refused message", "new prompt")
SHORTENERS = {
    "CompactionMiddleware": lambda model: CompactionMiddleware(36_000),
    "SummarizationMiddleware": lambda model: SummarizationMiddleware(
        model, trigger=("tokens", 36_000), keep=("messages", 8)
    ),
}


@dataclass(frozen=True)
class Outcome:
    faults: Counter
    failures: Counter
    summaries: int
    cached_share: float


class World:
    """The service, the tool and the prompt, each of which plays the turn's fault."""

    def __init__(self):
        self.fault = None
        self.phase = self.summaries = 0
        self.emulator = Emulator(self.respond, context_window=WINDOW, cache="documented")
        self.emulator.files.faults = [Status(400, "The file is password-protected")] * 100
        self.answered = []

    def take(self, *faults):
        """Return the turn's fault if it is one of these. Each fault strikes once."""
        fault = self.fault if self.fault in faults else None
        self.fault = None if fault else self.fault
        return fault

    def respond(self, request):
        if FORBIDDEN in request.prompt:
            return Status(400, "Content Exists Risk")
        if f"'url': '{DEAD_LINK}'" in str(request.body):
            return Status(400, "You have uploaded an unsupported image")
        self.answered.append(request)
        if not request.tool_names or "replaced by a summary" in request.prompt[-700:]:
            self.summaries += 1
            return "The user has had many pages read, and all were well. " * 20
        last = [turn for turn in request.body["messages"] if turn["role"] == "user"][-1]
        if last["content"][-1]["type"] != "tool_result":
            tokens = 7000 if self.fault == "long thinking" else 400
            return Reply(thinking="Hmm." * tokens, calls=[Call("read")])
        return self._answer()

    def _answer(self):
        reply = Reply("All is well on that page.", thinking="The page is quite clear.")
        return {
            "refused reply": Reply(f"It has {FORBIDDEN}.", refusal=""),
            "cut thinking": Cut(reply, 5),
            "stalled thinking": Stall(reply, seconds=5, after=5),
            "cut answer": Cut(reply, -4),
        }.get(self.take(*MODEL_FAULTS), reply)

    def agent(self, shortener):
        @tool
        def read():
            """Read the next page."""
            return TOOL_FAULTS.get(self.take(*TOOL_FAULTS), "All is well. " * 200)

        @dynamic_prompt
        def prompt(request):
            self.phase += bool(self.take("new prompt"))
            return f"{'You read pages with care. ' * 150}This is phase {self.phase}."

        model = self.emulator.chat_model(timeout=0.2)
        ours = [
            SHORTENERS[shortener](model) if isinstance(each, CompactionMiddleware) else each
            for each in recommended_middleware()
        ]
        middleware = [prompt, *ours]
        return create_agent(model, [read], middleware=middleware, checkpointer=InMemorySaver())


def run(turns, seed, shortener):
    dice, world = random.Random(seed), World()
    agent, faults, failures = world.agent(shortener), Counter(), Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeepSeekWarning)
        for turn in range(turns):
            fault = world.fault = dice.choice(FAULTS) if dice.random() < 0.5 else None
            faults[fault] += 1
            mode = dice.choice(["values", "messages"])
            question = FORBIDDEN if world.take("refused message") else f"Read page {turn}."
            try:
                list(agent.stream({"messages": question}, THREAD, stream_mode=mode))
            except DeepSeekError as error:
                failures[f"{fault}: {error.code}"] += 1
                list(agent.stream({"messages": "Try again."}, THREAD, stream_mode=mode))
    del faults[None]
    cached = sum(request.cached_characters for request in world.answered)
    total = sum(len(request.prompt) for request in world.answered)
    return Outcome(faults, failures, world.summaries, cached / total)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for shortener in SHORTENERS:
        outcome = run(options.turns, options.seed, shortener)
        print(f"{shortener}: {options.turns} turns, {outcome.faults.total()} faults")
        print(f"  No turn failed twice. Failed once: {dict(outcome.failures)}")
        print(
            f"  {outcome.summaries} summaries, and {outcome.cached_share:.1%} of the input cached"
        )


if __name__ == "__main__":
    main()
