"""Long threads: `max_tokens` yields, and old reasoning is shed."""

import pickle
from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages.errors import ContextWindowExceededError, HistoryWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import calling, get_time, get_weather, quietly, result

WINDOW = 100_000


def thought(number, tokens=10_000):
    return f"{number:>4}" * tokens


def steps(count):
    history = ["Go"]
    for n in range(count):
        history += [calling(f"c{n}", additional_kwargs={"reasoning_content": thought(n)})]
        history += [result(f"c{n}")]
    return history


def small(script=lambda request: "Done.", **settings):
    emulator = Emulator(script, context_window=WINDOW)
    return emulator, emulator.chat_model(**settings).bind_tools([get_weather])


def accepted(emulator):
    return [request for request in emulator.requests if not request.rejection]


def test_an_input_of_95_percent_of_the_window_is_answered():
    emulator = Emulator(["Done."])
    assert emulator.chat_model().invoke("word" * int(0.95 * 2**20)).text == "Done."
    assert 50_000 < emulator.requests[-1].body["max_tokens"] < 53_000


@pytest.mark.parametrize(("tokens", "max_tokens"), [(93_000, None), (50_000, 60_000)])
def test_overflow_has_the_counts_and_an_explicit_limit_is_never_changed(tokens, max_tokens):
    emulator, model = small(max_tokens=max_tokens)
    with pytest.raises(ContextWindowExceededError) as caught:
        model.invoke("word" * tokens)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.limit, error.max_tokens) == (WINDOW, max_tokens or 65_536)
    assert tokens < error.input_tokens < tokens + 500
    assert len(emulator.requests) == 1


@pytest.mark.parametrize("tool_mode", ["native", "prompt"])
def test_the_oldest_reasoning_is_shed_in_steps(tool_mode):
    emulator, model = small(tool_mode=tool_mode)
    for count in range(10, 20):
        with pytest.warns(HistoryWarning, match="oldest reasoning"):
            model.invoke(steps(count))
        prompt = emulator.requests[-1].prompt
        assert thought(count - 1) in prompt
        assert thought(0) not in prompt
    prompts = [str(request.body["messages"])[:-1] for request in accepted(emulator)]
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) <= 4


def test_the_next_turn_sheds_the_same_with_no_refused_request(route):
    emulator, model = small(max_tokens=100, thinking=True)
    with quietly():
        reply = route(model, steps(11))
        model.invoke([*steps(11), reply, HumanMessage("On")])
    _, first, second = emulator.requests
    assert second.prompt.startswith(first.prompt)


def test_overflow_is_raised_when_what_langchain_sees_is_too_long_or_under_strict():
    for history, policy in ([*steps(3), "word" * WINDOW], "repair"), (steps(11), "strict"):
        with pytest.raises(ContextWindowExceededError), quietly():
            small(history_policy=policy)[1].invoke(history)


def test_a_host_that_gives_no_counts():
    too_long = Status(400, "The prompt is too long")
    emulator, model = small(
        lambda r: too_long if r.size > 100_000 else "Done.", max_tokens=9, thinking=True
    )
    with quietly():
        assert model.invoke(steps(8)).text == "Done."
    assert thought(7) in emulator.requests[-1].prompt


@pytest.mark.parametrize("deep", [False, True])
def test_an_agent_thinks_past_its_window(deep):
    def respond(request):
        done = request.prompt.count("Noon.")
        calls = [Call("get_time")] if done < 30 else []
        return Reply("" if calls else "Done.", thinking=thought(done, 4000), calls=calls)

    emulator = Emulator(respond, context_window=WINDOW)
    model = emulator.chat_model(models={"deepseek-flash": {"context_window": WINDOW}})
    summarize = [SummarizationMiddleware(model, trigger=("fraction", 0.95))]
    agent = (
        create_deep_agent(model, [get_time])
        if deep
        else create_agent(model, [get_time], middleware=summarize)
    )
    with quietly():
        assert agent.invoke({"messages": "Go"})["messages"][-1].text == "Done."
