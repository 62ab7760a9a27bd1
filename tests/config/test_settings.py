import asyncio
import copy

import httpx
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps, loads
from langchain_core.runnables import ConfigurableField
from langchain_core.tracers.context import collect_runs
from pydantic import SecretStr, ValidationError

from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.testing import Emulator, Status
from tests.support import HELLO, KEY, get_weather, mocked, sent, sse, streamed

ON, OFF = {"type": "enabled"}, {"type": "disabled"}


def fields(call=None, **settings):
    body = sent(["Go"], tools=[], call=call, **settings).body
    del body["messages"]
    defaults = {"model": "deepseek-flash", "max_tokens": 65_536, "stream": True}
    assert body.keys() >= defaults.keys()
    return {name: value for name, value in body.items() if (name, value) not in defaults.items()}


def http_request(call=None, **settings):
    seen = []
    model = mocked(lambda request: seen.append(request) or streamed([sse(HELLO)]), **settings)
    model.invoke("Go", **call or {})
    return seen[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"thinking": True}, {"thinking": ON}),
        ({"thinking": {"type": "Adaptive"}}, {"thinking": {"type": "adaptive"}}),
        ({"thinking": False, "reasoning_effort": "max"}, {"thinking": OFF}),
        ({"reasoning_effort": "None"}, {"thinking": OFF}),
        ({"effort": "medium"}, {"thinking": ON, "output_config": {"effort": "high"}}),
        ({"reasoning": {"effort": "low"}}, {"thinking": ON, "output_config": {"effort": "low"}}),
        (
            {"extra_body": {"output_config": {"effort": "max"}}},
            {"thinking": ON, "output_config": {"effort": "max"}, "max_tokens": 131_072},
        ),
        ({"temperature": 0, "top_p": 0.5}, {"temperature": 0, "top_p": 0.5}),
        ({"stop_sequences": ["", "END"]}, {"stop_sequences": ["END"]}),
        ({"max_completion_tokens": 2048, "max_tokens": None}, {"max_tokens": 2048}),
        ({"max_tokens_to_sample": 2048, "stream_usage": True, "n": 1}, {"max_tokens": 2048}),
        ({"model_name": "deepseek-v4-pro"}, {"model": "deepseek-v4-pro"}),
        ({"model": "deepseek-chat"}, {"thinking": OFF}),
        ({"model": "deepseek-chat", "thinking": True}, {"thinking": ON}),
        ({"model": " Deepseek-Reasoner"}, {}),
        ({"model": "fast", "aliases": {"Fast": "deepseek-chat"}}, {"thinking": OFF}),
        (
            {"model": "deepseek-v4-flash", "aliases": {"deepseek-v4-flash": "deepseek-v4-flash"}},
            {"model": "deepseek-v4-flash"},
        ),
        ({"models": {"deepseek-flash": {"max_output_tokens": 99}}}, {"max_tokens": 99}),
        ({"extra_body": {"thinking": OFF, "title": {}}}, {"thinking": OFF, "title": {}}),
        ({"model_kwargs": {"extra_body": {"thinking": OFF}}}, {"thinking": OFF}),
        (
            {"model_kwargs": {"top_p": 1, "metadata": {"team": "a"}}, "user_id": "u"},
            {"top_p": 1, "metadata": {"user_id": "u", "team": "a"}},
        ),
    ],
)
def test_settings_reach_the_body_from_the_constructor_and_the_call(settings, expected):
    assert fields(**settings) == expected
    assert fields(call=settings) == expected


def test_the_call_beats_the_constructor():
    assert fields({"thinking": True}, reasoning_effort="off") == {"thinking": ON}
    assert fields({"reasoning_effort": "off"}, thinking=True) == {"thinking": OFF}
    assert fields({"thinking": True}, extra_body={"thinking": OFF}) == {"thinking": ON}
    assert fields({"extra_body": {"a": 1}}, extra_body={"a": 0, "b": 2}) == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"temprature": 1}, "spelling"),
        ({"seed": 1}, "seed"),
        ({"model_kwargs": {"frequency_penalty": 1}}, "frequency_penalty"),
        ({"top_k": 5}, "top_k"),
        ({"thinking": {"type": "enabled", "budget_tokens": 99}}, "reasoning_effort"),
    ],
)
def test_what_has_no_effect_warns(settings, named):
    for given in settings, {"call": settings}:
        with pytest.warns(errors.SettingsWarning, match=named):
            assert fields(**given).keys() <= {"thinking"}


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoning_effort": "heroic"},
        {"thinking": {"type": "maybe"}},
        {"max_tokens": 0},
        {"max_tokens": 1, "max_completion_tokens": 2},
        {"extra_body": {"messages": []}},
        {"api_key": [KEY]},
    ],
)
def test_bad_settings(settings):
    with pytest.raises((ValidationError, errors.InvalidRequestError)) as caught:
        fields(**settings)
    assert KEY not in str(caught.value)
    with pytest.raises(errors.InvalidRequestError, match=next(iter(settings))):
        fields(call=settings)


@pytest.mark.parametrize("timeout", [7, (1, 7), httpx.Timeout(1, read=7)])
def test_timeout_forms(timeout):
    assert http_request(request_timeout=timeout).extensions["timeout"]["read"] == 7


@pytest.mark.parametrize(
    ("base_url", "root"),
    [
        (None, "https://api.deepseek.com/anthropic/v1"),
        ("https://API.deepseek.com/anthropic/v1//\n", "https://api.deepseek.com/anthropic/v1"),
        ("http://127.0.0.1:9", "http://127.0.0.1:9/v1"),
        ("http://127.0.0.1/a%20b/v1beta", "http://127.0.0.1/a%20b/v1beta/v1"),
        ("http://127.0.0.1/v2/", "http://127.0.0.1/v2/v1"),
    ],
)
def test_root_rule(base_url, root, monkeypatch):
    assert str(http_request(api_base=base_url).url) == f"{root}/messages"
    monkeypatch.setenv("DEEPSEEK_MESSAGES_BASE_URL", base_url or "")
    assert str(http_request().url) == f"{root}/messages"


@pytest.mark.parametrize(
    "url",
    ["ftp://a.example", "a.example", "http://u:secret@a.example", "http://a.example?k=secret",
     "http://a.example#", "http://a.example:secret"],
)  # fmt: skip
def test_bad_urls_are_refused_and_not_quoted(url):
    with pytest.raises(errors.InvalidRequestError, match="base_url") as caught:
        ChatDeepSeekMessages(base_url=url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("path", ["", "/v1", "/beta", "/chat/completions"])
def test_the_chat_completions_url_is_refused_with_the_right_one(path):
    with pytest.raises(errors.InvalidRequestError, match=r"https://api\.deepseek\.com/anthropic"):
        ChatDeepSeekMessages(api_base=f"https://api.deepseek.com{path}")


@pytest.mark.parametrize("key", [f" {KEY}\n", SecretStr(KEY), lambda: SecretStr(KEY), None])
def test_key_forms(key, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", f"{KEY}\r\n" if key is None else "other")
    assert http_request(api_key=key).headers["x-api-key"] == KEY


def test_the_environments_key_is_the_one_that_is_sent(monkeypatch):
    emulator = Emulator(["One", "Two"])
    model = emulator.chat_model(api_key=None)
    for key in "first-key", "second-key":
        monkeypatch.setenv("DEEPSEEK_API_KEY", key)
        model.invoke("Go")
        assert emulator.requests[-1].headers["x-api-key"] == key


def test_an_async_key_function():
    async def key():
        return KEY

    emulator = Emulator(["Hi"])
    asyncio.run(emulator.chat_model(api_key=key).ainvoke("Go"))
    assert emulator.requests[0].headers["x-api-key"] == KEY
    with pytest.raises(errors.MissingCredentialError):
        emulator.chat_model(api_key=key).invoke("Go")


def test_bad_keys_and_headers(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with pytest.raises(errors.MissingCredentialError, match="DEEPSEEK_API_KEY"):
        http_request(api_key=None)
    for settings in (
        {"api_key": f"{KEY}\nx-evil: 1"},
        {"default_headers": {"a": f"{KEY}\nx-evil: 1"}},
        {"default_headers": {f"{KEY} b": "1"}},
    ):
        with pytest.raises(errors.DeepSeekError) as caught:
            http_request(**settings)
        assert KEY not in str(caught.value)


def test_headers_merge():
    headers = http_request({"extra_headers": {"B": "2"}}, default_headers={"A": "1"}).headers
    assert (headers["a"], headers["b"]) == ("1", "2")


def test_retries_keep_the_snapshot_and_the_next_call_does_not(pauses):
    def respond(request):
        model.temperature = 1
        return Status(503) if len(emulator.requests) == 1 else "Hi"

    emulator, keys = Emulator(respond), iter(["first-key", "second-key"])
    model = emulator.chat_model(api_key=lambda: next(keys), temperature=0)
    model.invoke("Go")
    model.invoke("Go")

    used = [(r.headers["x-api-key"], r.body["temperature"]) for r in emulator.requests]
    assert used == [("first-key", 0), ("first-key", 0), ("second-key", 1)]


def test_profile():
    flash, pro, other = (
        ChatDeepSeekMessages(model=name).profile
        for name in ("deepseek-chat", "deepseek-v4-pro", "x")
    )
    assert (flash["max_input_tokens"], flash["structured_output"]) == (1_048_576, False)
    for key in "image_inputs", "mid_conversation_system_messages", "mid_conversation_tools":
        assert (flash[key], pro[key], other[key]) == (True, False, False)
    gateway = ChatDeepSeekMessages(
        base_url="http://127.0.0.1", model="x", models={"x": {"images": True, "context_window": 9}}
    ).profile
    assert (gateway["image_inputs"], gateway["max_input_tokens"]) == (True, 9)


def test_traces_have_the_settings_and_no_secret():
    model = Emulator(["Hi"]).chat_model(api_key=KEY, default_headers={"a": KEY}, stop=["END"])
    with collect_runs() as collector:
        model.invoke("Go", api_key=KEY, extra_headers={"b": KEY}, temperature=0)

    (run,) = collector.traced_runs
    metadata = run.extra["metadata"]
    assert (metadata["ls_provider"], metadata["ls_model_name"]) == ("deepseek", "deepseek-flash")
    assert (metadata["ls_stop"], metadata["ls_temperature"]) == (["END"], 0)
    assert KEY not in f"{run.serialized} {run.extra} {model!r} {model.model_dump()}"


def test_cache_keys_follow_live_settings():
    emulator = Emulator(lambda request: "Hi")
    model = emulator.chat_model(cache=InMemoryCache())
    updates = [{}, {"model": "deepseek-v4-pro"}, {"thinking": False}, {"output_version": "v1"}]
    updates += [{"base_url": "http://127.0.0.1"}, {"mid_conversation_system_messages": False}]
    for _ in range(2):
        for update in updates:
            model.model_copy(update=update).invoke("Go")
        model.bind_tools([get_weather]).invoke("Go")
    assert len(emulator.requests) == len(updates) + 1


def test_dumps_and_load_keep_the_key_secret():
    settings = {
        "thinking": False,
        "temperature": 0,
        "aliases": {"a": "b"},
        "attachments": {"upload": False},
    }
    model = ChatDeepSeekMessages(api_key=KEY, **settings)
    text = dumps(model)
    restored = loads(
        text,
        allowed_objects=[ChatDeepSeekMessages],
        valid_namespaces=["langchain_deepseek_messages"],
        secrets_map={"DEEPSEEK_API_KEY": KEY},
    )
    assert KEY not in text
    assert restored == model.model_copy()


def test_a_copy_shares_the_callers_clients():
    model = Emulator(["One", "Two"]).chat_model()
    model.invoke("Go")
    assert copy.deepcopy(model).invoke("Go").text == "Two"


def test_configurable_fields():
    emulator = Emulator(["Hi", "Hi"])
    model = emulator.chat_model().configurable_fields(temperature=ConfigurableField("heat"))
    model.invoke("Go")
    model.invoke("Go", {"configurable": {"heat": 0.5}})
    assert emulator.requests[1].body["temperature"] == 0.5


def test_a_bound_key_is_sent_but_not_shown():
    emulator = Emulator(["Hi"])
    bound = emulator.chat_model().bind_tools([], api_key=KEY)
    bound.invoke("Go")
    assert emulator.requests[0].headers["x-api-key"] == KEY
    assert KEY not in repr(bound) + dumps(bound)


@pytest.mark.parametrize(
    "settings",
    [
        {"auth_token": f"{KEY}\n"},
        {"anthropic_auth_token": lambda: KEY},
        {"default_headers": {"Authorization": f"Bearer {KEY}"}},
    ],
)
def test_a_bearer_token_needs_no_key(settings):
    headers = http_request(api_key=None, **settings).headers
    assert (headers["authorization"], headers.get("x-api-key")) == (f"Bearer {KEY}", None)


def test_a_token_is_secret_and_keeps_the_environments_key_at_home(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "for-deepseek")
    assert "x-api-key" not in http_request(api_key=None, auth_token=KEY).headers
    model = ChatDeepSeekMessages(auth_token=KEY)
    assert KEY not in f"{model!r} {dumps(model)} {model.bind(auth_token=KEY)!r}"
