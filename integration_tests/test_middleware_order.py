"""The manual's order: all other middleware, then ours, and then `ModelRetryMiddleware`."""

from types import SimpleNamespace

import pytest
from langchain.agents import middleware as lc

from benchmarks.bill import SETTINGS, text
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.middleware.reader import TRIGGER, Reader, asks_for_summary
from tests.support import quietly

LIMITS = {"max_tokens": 500, "max_retries": 0}


def in_order(*others, trigger=TRIGGER):
    return [*others, *recommended_middleware(trigger), lc.ModelRetryMiddleware(initial_delay=0)]


def router(model):
    answer = SimpleNamespace(choices={"model_route": SimpleNamespace(choice="only")})
    return lc.ModelRouterMiddleware(
        choices={"only": lc.ModelChoice(model, "Always.")},
        instructions="Choose.",
        classifier=SimpleNamespace(invoke=lambda _: answer),
    )


def selector():
    emulator = Emulator(lambda _: Reply(calls=[Call("ToolSelectionResponse", {"tools": ["read"]})]))
    return lc.LLMToolSelectorMiddleware(model=emulator.chat_model()), emulator.requests


@lc.dynamic_prompt
def changing(request):
    return f"{text('Rules', 60)}There are {len(request.state['messages'])} messages."


# All of LangChain's that wrap the model's call, each made from the agent's model.
WRAPPERS = {
    "ContextEditingMiddleware": lambda model: lc.ContextEditingMiddleware(),
    "LLMToolSelectorMiddleware": lambda model: selector()[0],
    "ModelFallbackMiddleware": lambda model: lc.ModelFallbackMiddleware(Emulator([]).chat_model()),
    "ModelRefusalMiddleware": lambda model: lc.ModelRefusalMiddleware(),
    "ModelRouterMiddleware": router,
    "PIIMiddleware": lambda model: lc.PIIMiddleware("email", apply_to_output=True),
    "TodoListMiddleware": lambda model: lc.TodoListMiddleware(
        system_prompt="Plan.", tool_description="Plan."
    ),
    "ToolSearchMiddleware": lambda model: lc.ToolSearchMiddleware(searchable_tools=[]),
}


def test_no_middleware_of_langchains_is_left_out():
    classes = [getattr(lc, name) for name in lc.__all__ if name.endswith("Middleware")]
    wrappers = {each.__name__ for each in classes if "wrap_model_call" in vars(each)}
    # The last one needs another provider's model.
    others = {"AgentMiddleware", "ModelRetryMiddleware", "ProviderToolSearchMiddleware"}
    assert wrappers - others == WRAPPERS.keys()


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_of_ours_does_its_job_after(name):
    """The thread overflows, has a result refused, and meets a 503 just after its summary."""
    reader = Reader(window=8000, settings=LIMITS, saver=None)
    respond, outage = reader.emulator._responder, [Status(503)]

    def faulty(request):
        if "End of 9." in request.prompt:
            return Status(400, "Content Exists Risk")
        return outage.pop() if outage and "SUMMARY" in request.prompt else respond(request)

    reader.emulator._responder = faulty
    other = WRAPPERS[name](reader.emulator.chat_model(**SETTINGS, **LIMITS))
    reader.middleware = in_order(changing, other, trigger=None)
    with quietly():
        assert reader.ask("TASK", 10)["messages"][-1].text == "Done."

    assert (len(reader.summaries), outage) == (1, [])
    first, second, *_, last = (each.prompt for each in reader.requests)
    assert second.startswith(first)
    assert all(part in last for part in ("TASK", "SUMMARY 1", "withheld"))


def test_no_tools_are_selected_for_the_summary_request():
    selecting, selections = selector()
    reader = Reader(in_order(selecting))
    reader.ask("Go", 6)
    assert (len(selections), len(reader.summaries)) == (7, 1)
    assert not any(map(asks_for_summary, selections))


def test_a_fallback_goes_on_with_the_summary():
    spare = Emulator(["Spare."])
    reader = Reader(in_order(lc.ModelFallbackMiddleware(spare.chat_model())))
    reader.ask("Go", 6)
    reader.emulator._responder = lambda request: Status(401)
    assert reader.ask("On")["messages"][-1].text == "Spare."
    assert "SUMMARY 1" in spare.requests[0].prompt
