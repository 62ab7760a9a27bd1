"""What long threads and fan-outs cost, with LangChain's tools and with ours.

The bills are simulated: DeepSeek's own code renders each prompt, a token is four characters, the
cache follows DeepSeek's guide, and the prices are Flash's at peak.
"""

import argparse
import asyncio
import random
import warnings
from functools import partial
from itertools import count
from unittest.mock import patch

from deepagents import HarnessProfile, create_deep_agent, register_harness_profile
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    LLMToolSelectorMiddleware,
    SummarizationMiddleware,
    ToolSearchMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain_core._api import LangChainBetaWarning
from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_deepseek_messages.errors import SettingsWarning
from langchain_deepseek_messages.history import trim_in_steps
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    PromptCacheMiddleware,
    register_deepagents_profile,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Stall

TASK = "Read the whole handbook, and report on it."
SETTINGS = {
    "models": {"deepseek-flash": {"prices": {"input": 0.30, "cache_read": 0.006, "output": 1.20}}},
    "custom_get_token_ids": lambda text: [0] * (len(text) // 4),  # as the emulator counts
}


def text(label, tokens):
    return f"{label}: {'the old map has one sea ' * (tokens // 6)}"


PROMPT = text("Rules", 3000)


def model_on(script, cache_build_seconds=0, **settings):
    emulator = Emulator(script, cache="documented", cache_build_seconds=cache_build_seconds)
    return emulator.chat_model(**SETTINGS, **settings)


def read(page: int) -> str:
    """Read a page of the handbook."""
    return text(f"Page {page}", random.Random(page).randint(1000, 4000))


def agent(turns, middleware=lambda model: [], step=1):
    """Answer one request by reading a page on each turn. Return a remark if the task got lost."""
    numbers, summaries = count(), count()

    def respond(request):
        if not request.tool_names or "replaced by a summary" in request.prompt[-1000:]:
            return text(f"Summary {next(summaries)}", 1500)
        turn = next(numbers)
        calls = [Call("read", {"page": turn * step})] if turn < turns - 1 else []
        return Reply("" if calls else "Done.", thinking=text(f"Turn {turn}", 300), calls=calls)

    model = model_on(respond)
    reader = create_agent(model, [read], system_prompt=PROMPT, middleware=middleware(model))
    state = reader.invoke({"messages": TASK})
    return "task lost" if any("too long to summarize" in m.text for m in state["messages"]) else ""


def as_node(middleware, turns=40):
    """Read a page for each request, as a node of a graph that keeps only the messages."""
    numbers = count()

    def respond(request):
        number = next(numbers)
        if "replaced by a summary" in request.prompt[-1000:]:
            return text(f"Summary {number}", 1500)
        last = request.body["messages"][-1]["content"][-1]
        if last["type"] == "tool_result":
            return Reply("Done.", thinking=text(f"Turn {number}", 300))
        page = int(last["text"].split()[-1])
        return Reply(thinking=text(f"Turn {number}", 300), calls=[Call("read", {"page": page})])

    reader = create_agent(model_on(respond), [read], system_prompt=PROMPT, middleware=middleware)
    graph = StateGraph(MessagesState).add_node("reader", reader).add_edge(START, "reader").compile()
    messages = []
    for turn in range(turns):
        messages = graph.invoke({"messages": [*messages, f"Read page {turn}"]})["messages"]


def deep_agent(middleware=(), trigger=None, turns=80):
    """Give a third of the handbook to each of three subagents, of which the last is declared."""
    kinds = ["general-purpose", "general-purpose", "reader"]
    numbers, pages = count(), count()

    def respond(request):
        number = next(numbers)
        if "replaced by a summary" in request.prompt[-1000:]:
            return text(f"Summary {number}", 1500)
        if "task" not in request.tool_names:
            page = next(pages)
            calls = [Call("read", {"page": page})] if (page + 1) % turns else []
        elif kinds:
            calls = [Call("task", {"description": TASK, "subagent_type": kinds.pop(0)})]
        else:
            calls = []
        return Reply("" if calls else "Done.", thinking=text(f"Turn {number}", 300), calls=calls)

    reader = {"name": "reader", "description": "Reads.", "system_prompt": PROMPT}
    with own_profiles():
        if trigger:
            register_deepagents_profile(trigger=trigger)
        deep = create_deep_agent(
            model_on(respond),
            [read],
            system_prompt=PROMPT,
            subagents=[reader],
            middleware=middleware,
        )
    deep.invoke({"messages": TASK})


def own_profiles():
    """Undo, at the end of a block, what it registered. deepagents has no public way to."""
    register_harness_profile("none", HarnessProfile())  # loads the built-in ones, which must stay
    return patch.dict("deepagents.profiles.harness.harness_profiles._HARNESS_PROFILES")


def summarization(**options):
    return lambda model: [SummarizationMiddleware(model, trigger=("tokens", 100_000), **options)]


def trimmed(trim):
    @wrap_model_call
    def trimming(request, handler):
        system, *messages = trim([request.system_message, *request.messages])
        return handler(request.override(system_message=system, messages=messages))

    return lambda model: [trimming]


def trimmers(max_tokens):
    """Return LangChain's and ours, with the same counter."""
    options = {"max_tokens": max_tokens, "token_counter": count_tokens_approximately}
    theirs = partial(trim_messages, include_system=True, start_on=("human", "ai"), **options)
    return theirs, partial(trim_in_steps, **options)


def chat(trim=list, turns=100):
    numbers = count()
    model = model_on(lambda request: text(f"Answer {next(numbers)}", 400), thinking=False)
    history = [SystemMessage(PROMPT)]
    for turn in range(turns):
        history.append(HumanMessage(text(f"Question {turn}", 200)))
        history.append(model.invoke(trim(history)))


def fan_out(questions=200, **settings):
    """Ask about one document. A reply takes two seconds, and a cache entry two more to build."""
    model = model_on(lambda request: Stall(text("Answer", 300), seconds=2), 2, **settings)
    document = text("Document", 30_000)
    with warnings.catch_warnings(action="ignore", category=SettingsWarning):  # of the misses
        asyncio.run(model.abatch([f"{document}\n\nQuestion {n}?" for n in range(questions)]))


@dynamic_prompt
def with_the_time(request):
    return f"{PROMPT}It is 09:{len(request.messages):02}."


def timed_chat(*middleware, turns=30):
    numbers = count()
    model = model_on(lambda request: text(f"Answer {next(numbers)}", 400), thinking=False)
    agent = create_agent(
        model, system_prompt=PROMPT, middleware=middleware, checkpointer=InMemorySaver()
    )
    for turn in range(turns):
        agent.invoke(
            {"messages": text(f"Question {turn}", 200)}, {"configurable": {"thread_id": 1}}
        )


def many_tools(middleware, turns=30):
    """Use another of 200 tools on every fifth turn, searching for it first where that is needed."""
    tools = [
        StructuredTool.from_function(read, name=f"shelf{n}", description=text(f"shelf{n}", 90))
        for n in range(200)
    ]
    done = []

    def respond(request):
        wanted = f"shelf{len(done) // 5}"
        if request.tool_names == ["ToolSelectionResponse"]:
            return Reply(calls=[Call("ToolSelectionResponse", {"tools": [wanted]})])
        if len(done) == turns:
            return "Done."
        if wanted not in request.tool_names:
            return Reply(thinking="Search.", calls=[Call("tool_search", {"query": wanted})])
        done.append(Call(wanted, {"page": len(done)}))
        return Reply(thinking=text(f"Turn {len(done)}", 300), calls=done[-1:])

    agent = create_agent(
        model_on(respond), tools, system_prompt=PROMPT, middleware=middleware(tools)
    )
    agent.invoke({"messages": TASK})


def searching(tools):
    return ToolSearchMiddleware(searchable_tools=[tool.name for tool in tools])


def ours(*middleware):
    return lambda _: list(middleware)


# For each piece of work, the ways to do it. The first is what the others are compared with.
WORK = {
    "300 turns, summarized at 100k": {
        "SummarizationMiddleware, untrimmed, keeping 13k": partial(
            agent, 300, summarization(keep=("tokens", 13_000), trim_tokens_to_summarize=None)
        ),
        "SummarizationMiddleware on its defaults": partial(agent, 300, summarization()),
        "no summaries": partial(agent, 300),
        "CompactionMiddleware, keeping 13k": partial(
            agent, 300, ours(CompactionMiddleware(100_000, keep=13_000))
        ),
    },
    "80 turns in a 50k window": {
        "no trimming": partial(agent, 80),
        "trim_messages": partial(agent, 80, trimmed(trimmers(50_000)[0])),
        "ContextEditingMiddleware, keeping 10": partial(
            agent,
            80,
            ours(ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=50_000, keep=10)])),
        ),
        "trim_in_steps": partial(agent, 80, trimmed(trimmers(50_000)[1])),
        "CompactionMiddleware": partial(agent, 80, ours(CompactionMiddleware(50_000))),
    },
    "40 requests to an agent that is a node of another graph": {
        "no summaries": partial(as_node, []),
        "CompactionMiddleware at 30k": partial(as_node, [CompactionMiddleware(30_000)]),
    },
    "A deep agent with three subagents of 80 turns": {
        "as it is": deep_agent,
        "CompactionMiddleware at 50k in its list": partial(
            deep_agent, [CompactionMiddleware(50_000)]
        ),
        "register_deepagents_profile at 50k": partial(deep_agent, trigger=50_000),
    },
    "100-turn chat in a 16k window": {
        "no trimming": chat,
        "trim_messages": partial(chat, trimmers(16_000)[0]),
        "trim_in_steps": partial(chat, trimmers(16_000)[1]),
    },
    "200 questions on one 30k document": {
        "abatch": fan_out,
        "abatch with warm_prefix=True": partial(fan_out, warm_prefix=True),
    },
    "30 turns with the time in the prompt": {
        "as it is": partial(agent, 30, ours(with_the_time)),
        "PromptCacheMiddleware": partial(agent, 30, ours(with_the_time, PromptCacheMiddleware())),
        "a fixed prompt": partial(agent, 30),
    },
    "30-turn chat with the time in the prompt": {
        "as it is": partial(timed_chat, with_the_time),
        "PromptCacheMiddleware": partial(timed_chat, with_the_time, PromptCacheMiddleware()),
        "PromptCacheMiddleware(keep_old_prompts=True)": partial(
            timed_chat, with_the_time, PromptCacheMiddleware(keep_old_prompts=True)
        ),
        "a fixed prompt": timed_chat,
    },
    "30 turns with 200 tools": {
        "all bound": partial(many_tools, ours()),
        "LLMToolSelectorMiddleware": partial(many_tools, ours(LLMToolSelectorMiddleware())),
        "ToolSearchMiddleware": partial(many_tools, lambda tools: [searching(tools)]),
        "ToolSearchMiddleware, PromptCacheMiddleware": partial(
            many_tools, lambda tools: [searching(tools), PromptCacheMiddleware()]
        ),
    },
    "One call, repeated 100 times": {
        "as it is": partial(agent, 100, step=0),
        "LoopGuardMiddleware": partial(agent, 100, ours(LoopGuardMiddleware()), step=0),
    },
}


def bill(way):
    """Return the cost in dollars, and any remark."""
    with (
        track_spend() as spend,
        warnings.catch_warnings(action="ignore", category=LangChainBetaWarning),
    ):
        remark = way()
    return spend.total, remark or ""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bill", description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="run only the work with these words")
    words = parser.parse_args().words
    print(__doc__)
    for work, ways in WORK.items():
        if words in work:
            print(work)
            first = None
            for name, way in ways.items():
                cost, remark = bill(way)
                first = first or cost
                print(
                    f"  {name:<50}${cost:.3f}{cost / first:>7.2f}x  {remark}".rstrip(), flush=True
                )


if __name__ == "__main__":
    main()
