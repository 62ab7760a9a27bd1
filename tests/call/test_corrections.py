"""An unusable reply goes back to the model, and the caller gets one good message."""

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage
from pydantic import BaseModel, field_validator

from langchain_deepseek_messages.errors import ReplyWarning, StructuredOutputError
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply, Status
from tests.structured.test_structured_output import RUNS
from tests.support import (
    QUICK_ROUTES,
    end,
    get_time,
    replaying,
    result,
    sent,
    start,
    text,
)


def forecast(city: str = "Nowhere") -> str:
    """Forecast the weather."""
    return f"Rain in {city}."


def calls(arguments, call_id="bad"):
    return Reply(calls=[Call("forecast", arguments, id=call_id)])


GOOD = calls({"city": "Oslo"}, "good")
MARKUP = '<｜｜DSML｜｜invoke name="forecast">\n</｜｜DSML｜｜invoke>'
SLIPS = {
    "malformed": calls('{"city": Oslo}'),
    "infinite": calls('{"city": 1e999}'),
    "stray arguments": calls({"arguments": {"city": "Oslo"}}),
    "stray input": calls({"input": '{"city": "Oslo"}'}),
    "stray name": calls({"forecast": {"city": "Oslo"}}),
    "only thinking": Reply(thinking="I will call forecast."),
    "empty": Reply(),
    "markup": Reply(MARKUP),
    "nameless": Reply(calls=[Call("", {"city": "Oslo"}, id="bad")]),
    "markup and text": Reply(f"{MARKUP} It is done."),
}
slips = pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)


@pytest.mark.parametrize("slip", ["malformed", "only thinking", "markup and text"])
def test_each_kind_of_slip_is_corrected_on_every_route(slip, route, output_version):
    check_correction(SLIPS[slip], route, output_version)


@slips
def test_every_slip_is_corrected(slip, output_version):
    for route in QUICK_ROUTES:
        check_correction(slip, route, output_version)


def check_correction(slip, route, output_version):
    emulator = Emulator([slip, GOOD])
    reply = route(emulator.chat_model(output_version=output_version).bind_tools([forecast]), "Go")

    first, second = emulator.requests
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Oslo"}]
    assert reply.text == ""
    assert second.cached_characters >= len(first.prompt) - 30
    assert reply.usage_metadata["input_tokens"] == len(first.prompt) // 4 + len(second.prompt) // 4
    errors = [result(call["id"], status="error") for call in reply.invalid_tool_calls]
    turns = sent([HumanMessage("Go"), reply, *errors, result("good")], [forecast]).body["messages"]
    assert [block["id"] for block in turns[1]["content"] if "id" in block] == ["good"]
    assert len(turns[2]["content"]) == 1


@slips
@pytest.mark.parametrize("mode", ["values", "messages"])
def test_the_agent_goes_on(slip, mode):
    agent = create_agent(Emulator([slip, GOOD, "Wet."]).chat_model(), [forecast])
    *_, (_, state) = agent.stream({"messages": "Go"}, stream_mode=[mode, "values"])
    ran = [m.text for m in state["messages"] if m.type == "tool" and m.status == "success"]
    assert (ran, state["messages"][-1].text) == (["Rain in Oslo."], "Wet.")


@pytest.mark.parametrize("slip", [s for s in SLIPS.values() if s.text or s.calls])
@pytest.mark.parametrize(
    "failure", ["again", Status(400), Reply(refusal=""), OutputLimit(GOOD, 90)]
)
def test_a_failed_correction_gives_what_none_would(slip, failure):
    def outcome(route, **settings):
        script = [slip, slip if failure == "again" else failure]
        with pytest.warns(ReplyWarning) as caught:
            reply = route(Emulator(script).chat_model(**settings).bind_tools([forecast]), "Go")
        assert reply.tool_calls == []
        return reply.text, reply.invalid_tool_calls, [str(warning.message) for warning in caught]

    for route in QUICK_ROUTES:
        assert outcome(route) == outcome(route, max_corrections=0)


def test_more_corrections_when_asked_for():
    emulator = Emulator([SLIPS["malformed"], SLIPS["empty"], GOOD])
    reply = emulator.chat_model(max_corrections=2).bind_tools([forecast]).invoke("Go")
    assert (len(reply.tool_calls), reply.invalid_tool_calls) == (1, [])
    assert 'You wrote: {"city": Oslo}' in emulator.requests[1].prompt


def test_a_good_sibling_runs_once():
    time = Call("get_time", id="a")
    script = [Reply(calls=[time, *SLIPS["stray input"].calls]), Reply(calls=[time, *GOOD.calls])]
    for route in QUICK_ROUTES:
        reply = route(Emulator(script).chat_model().bind_tools([forecast, get_time]), "Go")
        assert [call["name"] for call in reply.tool_calls] == ["get_time", "forecast"]


@pytest.mark.parametrize(
    "said", [f"```\n{MARKUP}\n```", f"It is `{MARKUP[:12]}`.", "a <| b <", "<D"]
)
def test_quoted_markup_and_its_lookalikes_are_text(said):
    for route in QUICK_ROUTES:
        assert route(replaying([start(), *text(0, *said), *end()]), "Go").text == said


def test_in_prompt_mode_the_warning_does_not_advise_prompt_mode():
    with pytest.warns(ReplyWarning, match=r"never run\.$"):
        replaying([start(), *text(0, MARKUP), *end()], tool_mode="prompt").invoke("Go")


class City(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def _is_known(cls, name):
        if name in UNKNOWN:
            raise ValueError("no such city")
        return name


UNKNOWN = {"Atlantis"}


def naming(*names):
    return Emulator([Reply(calls=[Call("City", {"name": name})]) for name in names])


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
@pytest.mark.parametrize(("schema", "bad"), [(City, "Atlantis"), (City.model_json_schema(), 5)])
def test_an_invalid_answer_is_corrected_with_the_same_settings(schema, bad, run):
    emulator = naming(bad, "Oslo")
    assert dict(run(emulator.chat_model().with_structured_output(schema))[-1]) == {"name": "Oslo"}
    first, second = ({**request.body, "messages": None} for request in emulator.requests)
    assert first == second
    assert "The answer is not valid" in emulator.requests[1].prompt


@pytest.mark.parametrize("run", [RUNS["invoke"], RUNS["ainvoke"]])
def test_an_invalid_answer_is_never_served_from_the_cache(run, monkeypatch):
    emulator = naming("Atlantis", "Atlantis", "Oslo", "Bergen")
    structured = emulator.chat_model(cache=InMemoryCache()).with_structured_output(City)
    with pytest.raises(StructuredOutputError, match="no such city"):
        run(structured)
    assert run(structured) == run(structured) == [City(name="Oslo")]
    monkeypatch.setitem(globals(), "UNKNOWN", {"Oslo"})
    assert run(structured) == run(structured) == [City(name="Bergen")]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_provider_strategy(mode):
    answers = [Reply("Here.", calls=[Call("City", {"name": name})]) for name in (5, "Oslo")]
    emulator = Emulator([GOOD, *answers])
    agent = create_agent(emulator.chat_model(), [forecast], response_format=ProviderStrategy(City))
    *_, (_, state) = agent.stream({"messages": "Go"}, stream_mode=[mode, "values"])
    assert state["structured_response"] == City(name="Oslo")
    assert [message.text for message in state["messages"][2:]] == [
        "Rain in Oslo.",
        '{"name":"Oslo"}',
    ]
