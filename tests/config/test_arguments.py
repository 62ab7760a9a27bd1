"""Every place that takes arguments reads them in the same way."""

import asyncio
import pickle
import pickletools
import pydoc

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.load import dumps
from langchain_core.runnables import ConfigurableField
from langchain_core.tracers.context import collect_runs

from langchain_deepseek_messages import ChatDeepSeekMessages, DeepSeekWarning
from langchain_deepseek_messages.testing import Emulator
from tests.support import KEY, calling

PRO = "deepseek-v4-pro"
FLAG = "mid_conversation_system_messages"
UPDATED = [("system", "A"), ("user", "Hi"), ("system", "B")]


@pytest.mark.parametrize(
    ("arguments", "header"),
    [
        ({"default_headers": {"authorization": KEY}}, "authorization"),
        ({"extra_headers": {"X-Team": KEY}}, "x-team"),
        ({"model_kwargs": {"openai_api_key": KEY}}, "x-api-key"),
        ({"model_kwargs": {"extra_headers": {"a": KEY}}}, "a"),
    ],
)
def test_a_bound_secret_is_sent_and_never_shown(arguments, header):
    emulator = Emulator(["Hi"])
    bound = emulator.chat_model().bind(**arguments)
    with collect_runs() as collector:
        bound.invoke("Go")
    assert emulator.requests[0].headers[header] == KEY
    assert KEY not in f"{bound!r} {dumps(bound)} {collector.traced_runs[0].extra}"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"model_name": PRO}, (PRO, True, 65_536)),
        ({"model": "deepseek-chat"}, ("deepseek-flash", False, 65_536)),
        ({"effort": "max"}, ("deepseek-flash", True, 131_072)),
        ({"extra_body": {"max_tokens": 9, "thinking": False}}, ("deepseek-flash", False, 9)),
    ],
)
def test_a_trace_shows_what_is_sent(call, expected):
    emulator = Emulator(["Hi"])
    with collect_runs() as collector:
        emulator.chat_model().invoke("Go", **call)
    (request,), extra = emulator.requests, collector.traced_runs[0].extra
    traced, metadata = extra["invocation_params"], extra["metadata"]
    assert (request.body["model"], request.thinking, request.body["max_tokens"]) == expected
    assert (traced["model"], traced["thinking"], traced["max_tokens"]) == expected
    assert (metadata["ls_model_name"], metadata["ls_max_tokens"]) == expected[::2]


def test_the_cache_key_ignores_delivery_and_spelling():
    emulator = Emulator(["Hi"])
    model = emulator.chat_model(cache=InMemoryCache())
    for call in {}, {"timeout": 5}, {"request_timeout": 6, "max_retries": 0}, {"api_key": KEY}:
        model.invoke("Go", max_tokens=9, **call)
    assert model.model_copy(update={"max_tokens": 9}).invoke("Go").text == "Hi"
    assert model.invoke("Go", max_completion_tokens=9).text == "Hi"
    assert len(emulator.requests) == 1


@pytest.mark.parametrize("by_copy", [False, True])
def test_a_profile_can_turn_on_system_turns(by_copy):
    emulator, profile = Emulator(["Hi"]), {"profile": {FLAG: True}}
    gateway = {"base_url": "http://127.0.0.1", "system_updates": "replace"}
    model = emulator.chat_model(**gateway, **{} if by_copy else profile)
    (model.model_copy(update=profile) if by_copy else model).invoke(UPDATED)
    assert emulator.requests[0].body["messages"][-1]["role"] == "system"


def test_a_derived_profile_follows_the_model_and_a_given_one_stays():
    flash = ChatDeepSeekMessages()
    configurable = flash.configurable_fields(model=ConfigurableField("name"))
    for pro in (
        flash.model_copy(update={"model": PRO}),
        pickle.loads(pickle.dumps(flash)).model_copy(update={"model": PRO}, deep=True),
        configurable.prepare({"configurable": {"name": PRO}})[0],
    ):
        assert (pro.profile["name"], pro.profile[FLAG]) == (PRO, False)
    given = ChatDeepSeekMessages(profile={"max_input_tokens": 9})
    assert given.model_copy(update={"model": PRO}).profile == {"max_input_tokens": 9}


def test_a_pickle_names_only_public_paths():
    model = ChatDeepSeekMessages(api_key=KEY, attachments={"upload": False})
    bound = model.bind(temperature=1)
    stored = pickle.dumps([model, bound])
    texts = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    assert [text for text in texts if text.startswith("langchain_") and "._" in text] == []
    opened, opened_bound = pickle.loads(stored)
    assert (opened, opened_bound.bound, opened_bound.kwargs) == (model, model, bound.kwargs)


async def _awaited(model):
    await model.ainvoke("Go", seed=1)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: ChatDeepSeekMessages(seed=1),
        lambda model: model.invoke("Go", seed=1),
        lambda model: list(model.stream([calling("a")])),
        lambda model: create_agent(model).invoke({"messages": [calling("a")]}),
        _awaited,
    ],
)
def test_a_warning_points_at_the_callers_line(use):
    run = (lambda model: asyncio.run(use(model))) if use is _awaited else use
    with pytest.warns(DeepSeekWarning) as caught:
        run(Emulator(["Hi"]).chat_model())
    (warning,) = caught
    assert warning.filename == __file__
    assert warning.lineno == use.__code__.co_firstlineno + (use is _awaited)


def test_help_describes_every_setting():
    shown = pydoc.render_doc(ChatDeepSeekMessages)
    for name, field in ChatDeepSeekMessages.model_fields.items():
        if name not in BaseChatModel.model_fields:
            assert f"{name}: {field.description[:20]}" in shown
