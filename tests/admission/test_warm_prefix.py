"""A fan-out waits for the cache, and nothing else does."""

import asyncio
import operator
import warnings
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from langchain_deepseek_messages.errors import SettingsWarning
from langchain_deepseek_messages.testing import Emulator, Stall, Status
from tests.admission.service import failures
from tests.support import b64


def document(name="A"):
    return f"Document {name}. " + "All is well on this page. " * 800


def questions(count=12, name="A"):
    return [f"{document(name)}\n{number}?" for number in range(count)]


def service(script=lambda request: None, seconds=2, **settings):
    def respond(request):
        return script(request) or Stall("Yes.", seconds=seconds, keep_alive=False)

    emulator = Emulator(respond, cache="documented", cache_build_seconds=min(seconds, 3))
    return emulator, emulator.chat_model(**{"warm_prefix": True, **settings})


def misses(emulator):
    return sum(request.cached_characters < len(request.prompt) / 2 for request in emulator.requests)


class State(TypedDict):
    answers: Annotated[list, operator.add]


async def by_send(model, prompts):
    async def ask(prompt):
        return {"answers": [await model.ainvoke(prompt)]}

    graph = StateGraph(State).add_node(ask)
    graph.add_conditional_edges(START, lambda state: [Send("ask", prompt) for prompt in prompts])
    await graph.compile().ainvoke({"answers": []})


@pytest.mark.parametrize(
    "fan_out",
    [
        lambda model, prompts: model.abatch(prompts),
        lambda model, prompts: model.abatch(prompts, reply_mode="whole"),
        lambda model, prompts: asyncio.gather(*map(model.ainvoke, prompts)),
        lambda model, prompts: model.abatch(prompts, {"max_concurrency": 3}),
        by_send,
    ],
)
async def test_only_two_calls_of_a_fan_out_miss(fan_out, clock):
    emulator, model = service()
    await fan_out(model, questions())
    assert (len(emulator.requests), misses(emulator)) == (12, 2)


def test_threads_wait_too(monkeypatch):
    monkeypatch.setattr("langchain_deepseek_messages._admission.fan_out._BUILD_SECONDS", 0.2)
    emulator, model = service(seconds=0.1)
    model.batch(questions(6), {"max_concurrency": 6})
    assert misses(emulator) == 2


async def test_each_document_under_a_shared_prompt_gets_its_own_leaders(clock):
    emulator, model = service()
    rules = SystemMessage("Be exact. " * 600)
    await model.abatch([[rules, question] for name in "ABC" for question in questions(6, name)])
    assert misses(emulator) == 6


async def test_a_file_counts_as_long(clock):
    emulator, model = service()
    pdf = {"type": "file", "base64": b64(b"%PDF-"), "mime_type": "application/pdf"}
    await model.abatch([[HumanMessage([pdf, f"{number}?"])] for number in range(3)])
    assert emulator.peak_concurrency == 2


@pytest.mark.parametrize(
    "calls",
    [
        [(document(name), {}) for name in "ABCDEF"],
        [("A short question", {})] * 6,
        [(document(), {"user_id": name}) for name in "ABCDEF"],
    ],
    ids=["other documents", "short", "other users"],
)
async def test_calls_that_share_no_long_prefix_never_wait(calls, clock):
    _, model = service()
    await asyncio.gather(*(model.ainvoke(prompt, **settings) for prompt, settings in calls))
    assert clock.elapsed < 2.5


async def test_a_prefix_that_is_known_to_be_warm_holds_nobody(clock):
    _, model = service()
    await model.abatch(questions())
    began = clock.elapsed
    await model.abatch(questions())
    assert clock.elapsed - began < 2.5


async def test_a_leaders_hit_lets_the_rest_go_at_once(clock):
    _, model = service()
    await model.abatch(questions(2), warm_prefix=False)
    await asyncio.sleep(10)
    await model.abatch(questions())
    assert clock.elapsed < 2 + 10 + 4.5


async def test_a_thread_never_waits_for_its_own_turns(clock):
    _, model = service()
    thread = [document()]
    for _ in range(4):
        thread += [await model.ainvoke(thread), "Go on."]
    assert clock.elapsed < 4 * 2.2


async def test_branches_of_a_thread_under_a_new_prompt_wait(clock):
    emulator, model = service()
    thread = [SystemMessage("Be brief."), document(), await model.ainvoke(document())]
    await model.abatch([[*thread, f"{number}?"] for number in range(12)])
    assert misses(emulator) == 1 + 2


async def test_leaders_that_fail_are_replaced(clock):
    emulator, model = service(lambda request: len(emulator.requests) <= 3 and Status(400))
    results = await model.abatch(questions(), return_exceptions=True)
    assert (len(failures(results)), misses(emulator)) == (3, 5)


async def test_leaders_that_are_cancelled_are_replaced(clock):
    emulator, model = service()
    calls = [asyncio.create_task(model.ainvoke(question)) for question in questions()]
    await asyncio.sleep(1)
    for call in calls[:4]:
        call.cancel()
    await asyncio.gather(*calls[4:])
    assert (misses(emulator) <= 4, clock.elapsed < 11) == (True, True)


async def test_the_wait_is_bounded_by_the_time_out(clock):
    _, model = service(lambda request: len(leaders) and leaders.pop())
    leaders = [Stall("Late", seconds=200, keep_alive=False)] * 2
    slow = asyncio.ensure_future(model.abatch(questions(2)))
    await asyncio.sleep(1)
    await model.abatch(questions(), timeout=10)
    assert clock.elapsed < 14
    await slow


def test_a_leaders_reader_does_not_wait_for_it(clock):
    _, model = service()
    first, second = (model.stream(question) for question in questions(2))
    next(first), next(second)
    model.invoke(questions()[2])
    assert clock.elapsed < 6.5


async def test_nor_does_its_reader_behind_an_async_chain_wait_long(clock):
    _, model = service()

    async def read(question):
        async for text in (model | StrOutputParser()).astream(question):
            if text:
                await model.ainvoke(f"{question} Is {text} right?")

    await asyncio.gather(*map(read, questions(2)))
    assert clock.elapsed < 15


async def test_a_fan_out_of_async_chains_waits(clock):
    emulator, model = service(seconds=10)

    async def read(question):
        async for _ in (model | StrOutputParser()).astream(question):
            await asyncio.sleep(0.5)

    await asyncio.gather(*map(read, questions()))
    assert misses(emulator) == 2


async def test_many_misses_of_one_prefix_warn_once(clock):
    _, model = service(warm_prefix=False)
    await model.abatch([document(number) for number in range(12)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        await model.abatch(questions(20, "B"))
        await model.abatch(questions(20, "C"))
    assert [(w.category, "warm_prefix=True" in str(w.message)) for w in caught] == [
        (SettingsWarning, True)
    ]
