"""Prompts and keys go only where the user sent them."""

import pickle

import pytest
from langchain_core.load import dumps
from langchain_core.messages import HumanMessage
from langchain_core.tracers.context import collect_runs

from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.testing import Emulator
from tests.support import KEY

GATEWAY = "http://127.0.0.1:9/gateway"
DEEPSEEK = "https://api.deepseek.com"


def unrouted(monkeypatch, environment, **settings):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    emulator = Emulator(["Hi"])
    return emulator, emulator.chat_model(**{"base_url": None} | settings)


@pytest.mark.parametrize(
    "environment",
    [
        {"DEEPSEEK_API_BASE": GATEWAY},
        {"DEEPSEEK_API_BASE": f"{DEEPSEEK}.example/v1"},
        {"DEEPSEEK_API_BASE": "http://[broken"},
        {"LANGSMITH_GATEWAY": "True"},
        {"LANGSMITH_GATEWAY": GATEWAY},
    ],
)
def test_a_variable_that_routes_the_old_class_elsewhere_stops_a_request(
    environment, monkeypatch, route
):
    emulator, model = unrouted(monkeypatch, environment)
    assert model.get_num_tokens_from_messages([HumanMessage("Go")]) > 0
    advice = f"{next(iter(environment))}.*DEEPSEEK_MESSAGES_BASE_URL"
    for use in lambda: route(model, ["Go"]), model.get_balance, lambda: list(model.files.list()):
        with pytest.raises(errors.InvalidRequestError, match=advice):
            use()
    assert emulator.requests == []


@pytest.mark.parametrize(
    ("environment", "settings"),
    [
        ({"DEEPSEEK_API_BASE": f"{DEEPSEEK}/v1"}, {}),
        ({"DEEPSEEK_API_BASE": "HTTPS://API.DeepSeek.com/beta", "LANGSMITH_GATEWAY": "1"}, {}),
        ({"DEEPSEEK_API_BASE": "", "LANGSMITH_GATEWAY": "False"}, {}),
        ({"LANGSMITH_GATEWAY": "1", "DEEPSEEK_MESSAGES_BASE_URL": GATEWAY}, {}),
        ({"DEEPSEEK_API_BASE": GATEWAY}, {"base_url": f"{DEEPSEEK}/anthropic"}),
    ],
)
def test_other_environments_are_no_reason_to_raise(environment, settings, monkeypatch):
    assert unrouted(monkeypatch, environment, **settings)[1].invoke("Go").text == "Hi"


@pytest.mark.parametrize(
    "credential",
    [
        {"api_key": "sk-ant-api03-secret"},
        {"api_key": lambda: " sk-proj-secret\n"},
        {"auth_token": "Bearer sk-or-v1-secret"},
        {"default_headers": {"Authorization": "bearer lsv2_pt_secret"}},
    ],
)
def test_another_providers_key_goes_to_a_gateway_but_never_to_deepseek(credential, invoke):
    emulator = Emulator(["Hi"])
    with pytest.raises(errors.AuthenticationError, match="another provider") as caught:
        invoke(emulator.chat_model(**credential), "Go")
    assert "secret" not in str(caught.value)
    assert emulator.requests == []
    assert invoke(emulator.chat_model(base_url=GATEWAY, **credential), "Go").text == "Hi"


@pytest.mark.parametrize(
    ("headers", "is_read"),
    [({"Authorization": "Bearer g"}, False), ({"X-Api-Key": "g"}, False), ({"x-token": "g"}, True)],
)
@pytest.mark.parametrize("on_the_call", [False, True])
def test_a_credential_header_replaces_the_environments_key(
    headers, is_read, on_the_call, monkeypatch
):
    own = {} if on_the_call else {"default_headers": headers}
    emulator, model = unrouted(monkeypatch, {"DEEPSEEK_API_KEY": KEY}, api_key=None, **own)
    model.invoke("Go", base_url=GATEWAY, extra_headers=headers if on_the_call else None)
    assert (KEY in emulator.requests[0].headers.values()) == is_read


def test_a_proxy_is_a_secret():
    proxy = "http://ann:hunter2@127.0.0.1:9"
    model = ChatDeepSeekMessages(base_url=GATEWAY, api_key=KEY, max_retries=0, openai_proxy=proxy)
    bound = model.bind(anthropic_proxy=proxy)
    with collect_runs() as collector, pytest.raises(errors.TransportError) as caught:
        bound.invoke("Go")
    (run,) = collector.traced_runs
    assert "hunter2" not in f"{bound!r} {dumps(bound)} {run.extra} {run.error} {caught.value}"
    assert pickle.loads(pickle.dumps(model)).proxy.get_secret_value() == proxy


@pytest.mark.parametrize(
    ("proxy", "cause"), [("ftp://ann:hunter2@127.0.0.1", "SOCKS5 URL"), (GATEWAY, "would bypass")]
)
def test_a_proxy_that_would_not_be_used_is_refused(proxy, cause):
    with pytest.raises(errors.InvalidRequestError, match=cause) as caught:
        Emulator([]).chat_model().invoke("Go", proxy=proxy)
    assert "hunter2" not in str(caught.value)
