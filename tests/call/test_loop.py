"""Every call ends, within its cap on requests, whatever the service answers."""

import json
import uuid

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from langchain_deepseek_messages.errors import (
    DeepSeekError,
    QuotaError,
    SpendLimitError,
    StructuredOutputError,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import (
    HELLO,
    calling,
    end,
    get_time,
    get_weather,
    mocked,
    quietly,
    result,
    sse,
    start,
    streamed,
    text,
    thinking,
    tool_use,
)

CAP = 24  # as the manual states it, beside corrections
VLLM = (
    "This model's maximum context length is {limit} tokens. However, you requested {asked} output "
    "tokens and your prompt contains at least {bound} input tokens, for a total of at least "
    "{total} tokens."
)
VLLM_ABOVE_CONTEXT = "max_tokens={asked} cannot be greater than max_model_len={limit}."


class Person(BaseModel):
    name: str


def rejection(message, status=400):
    return lambda asked: httpx.Response(status, json={"error": {"message": message(asked)}})


def reply(*events):
    return lambda asked: streamed([sse([start(), *events])])


def lower_bound(limit):
    return lambda asked: VLLM.format(
        limit=limit, asked=asked, bound=limit - asked + 1, total=limit + 1
    )


OUTCOMES = [
    rejection(lower_bound(131_072)),
    rejection(lambda asked: f"prompt is too long: {2**20 - asked + 1} tokens > {2**20} maximum"),
    rejection(lambda asked: "Context size has been exceeded"),
    rejection(lambda asked: "The thinking block must be passed back"),
    rejection(lambda asked: "Failed to download image"),
    rejection(lambda asked: "messages[2].image[0]: unsupported image"),
    rejection(lambda asked: "Content Exists Risk"),
    rejection(lambda asked: "Overloaded", 503),
    rejection(lambda asked: "Slow down", 429),
    reply(*text(0, "Prose")[:2]),
    reply(*end()),
    reply(*thinking(0, "Hm.", "s"), *end()),
    reply(*text(0, "Prose"), *end()),
    reply(*text(0, "<｜｜DSML｜｜invoke>"), *end()),
    reply(*tool_use(0, "a", "{,"), *end("tool_use")),
    reply(*tool_use(0, "a", '{"name": 1}', name="Person"), *end("tool_use")),
    reply(*tool_use(0, "a", '{"name": "get_time"}', name="choose_next_tool"), *end("tool_use")),
]
IMAGES = [{"type": "image", "url": f"https://example.com/{n}.png"} for n in range(12)]
THREAD = [
    HumanMessage("Look."),
    AIMessage("Yes.", additional_kwargs={"reasoning_content": "So. " * 2000}),
    HumanMessage(IMAGES),
    calling("a"),
    result("a", IMAGES),
]
USES = [
    lambda model: model.bind_tools([get_weather]),
    lambda model: model.bind_tools([get_weather, get_time], tool_choice="any"),
    lambda model: model.with_structured_output(Person),
]


@given(
    script=st.lists(st.sampled_from(OUTCOMES), min_size=1, max_size=12),
    use=st.sampled_from(USES),
    max_retries=st.integers(0, 2),
    max_corrections=st.integers(0, 3),
)
def test_any_sequence_of_outcomes_ends_within_the_cap(
    clock, script, use, max_retries, max_corrections
):
    bodies = []

    def respond(request):
        bodies.append(request.content)
        assert len(bodies) <= (CAP + max_corrections) * (max_retries + 1)
        return script[len(bodies) % len(script)](json.loads(request.content)["max_tokens"])

    settings = {"max_retries": max_retries, "max_corrections": max_corrections}
    model = mocked(respond, api_key=uuid.uuid4().hex, thinking=True, **settings)
    with quietly():
        try:
            use(model).invoke(THREAD)
        except DeepSeekError:
            assert bodies
    assert len(set(bodies)) <= CAP + max_corrections


def small_host(limit, prompt, wording):
    asked = []

    def respond(request):
        asked.append(json.loads(request.content)["max_tokens"])
        if prompt + asked[-1] <= limit:
            return streamed([sse(HELLO)])
        facts = {"limit": limit, "asked": asked[-1], "prompt": prompt, "sum": prompt + asked[-1]}
        said = VLLM_ABOVE_CONTEXT if wording is VLLM and asked[-1] > limit else wording
        message = said.format(**facts, bound=limit - asked[-1] + 1, total=limit + 1)
        return httpx.Response(400, json={"error": {"message": message}})

    return respond, asked


def test_an_overflow_that_gives_only_a_lower_bound_is_fitted_quickly():
    respond, asked = small_host(131_072, 70_000, VLLM)
    assert mocked(respond, model="local").invoke("Go").text == "Hello"
    assert len(asked) <= 6


WORDINGS = [
    VLLM,
    VLLM_ABOVE_CONTEXT,
    "max_completion_tokens is too large: {asked}.This model supports at most {limit} completion "
    "tokens.",
    "This endpoint's maximum context length is {limit} tokens. However, you requested about {sum} "
    "tokens (60 of text input, 40 of tool input, {asked} in the output).",
]


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("limit", [4096, 32_768])
def test_the_default_max_tokens_shrinks_to_a_small_host(limit, wording):
    respond, asked = small_host(limit, 100, wording)
    assert mocked(respond, model="local").invoke("Go").text == "Hello"
    assert len(asked) <= 4


def test_a_declared_context_bounds_the_default_at_once():
    respond, asked = small_host(8192, 100, VLLM)
    mocked(respond, model="local", models={"local": {"context_window": 8192}}).invoke("Go")
    assert asked == [4096]


def test_a_correction_that_cannot_be_paid_for_is_the_cause():
    wrong = Reply(calls=[Call("Person", {"name": 1})])
    emulator = Emulator([wrong, Status(402, "Insufficient Balance"), wrong])
    extract = emulator.chat_model().with_structured_output(Person)
    with pytest.raises(StructuredOutputError) as no_balance:
        extract.invoke("Go")
    with track_spend(limit=1e-9), pytest.raises(StructuredOutputError) as no_budget:
        extract.invoke("Go")
    assert isinstance(no_balance.value.__cause__, QuotaError)
    assert isinstance(no_budget.value.__cause__, SpendLimitError)
