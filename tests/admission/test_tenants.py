"""Nothing of one key, model or user reaches another's request."""

import asyncio
import json
import pickle
import uuid
from contextvars import ContextVar

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps
from langchain_core.messages import HumanMessage
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import InvalidRequestError, SettingsWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Stall
from tests.admission.service import texts
from tests.support import KEY, get_weather, image_block, mocked, picture

TENANT = {"api_key": "tenant-key", "user_id": "ann", "model": "deepseek-v4-pro"}
WEB_SEARCH = {"type": "deepseek_web_search"}


class Person(BaseModel):
    name: str


def answer(request):
    return (
        Reply(calls=[Call("Person", {"name": "Ann"})]) if "Person" in request.tool_names else "Hi"
    )


def who(headers, body):
    user = body.get("metadata", {}).get("user_id")
    return {"api_key": headers.get("x-api-key"), "user_id": user, "model": body["model"]}


@pytest.mark.parametrize(
    "use",
    [
        lambda bound: bound.bind_tools([get_weather]).invoke("Go"),
        lambda bound: bound.with_config(tags=["a"]).bind_tools([get_weather]).invoke("Go"),
        lambda bound: bound.with_structured_output(Person).invoke("Go"),
        lambda bound: create_agent(bound, [get_weather]).invoke({"messages": "Go"}),
        lambda bound: create_agent(bound, response_format=Person).invoke({"messages": "Go"}),
    ],
)
def test_what_was_bound_survives(use):
    emulator = Emulator(answer)
    use(emulator.chat_model().bind(**TENANT))
    assert [who(request.headers, request.body) for request in emulator.requests] == [TENANT]


def test_what_was_bound_survives_a_pickle():
    emulator = Emulator(answer)
    bound = pickle.loads(pickle.dumps(ChatDeepSeekMessages(api_key=KEY).bind(**TENANT)))
    client = httpx.Client(transport=emulator.transport)
    bound.bind_tools([get_weather]).invoke("Go", http_client=client)
    assert who(emulator.requests[0].headers, emulator.requests[0].body) == TENANT


def test_a_calls_headers_are_laid_over_the_bound_ones():
    emulator = Emulator(answer)
    bound = emulator.chat_model().bind(default_headers={"Authorization": "Bearer ann", "A": "1"})
    assert "Bearer ann" not in repr(bound) + dumps(bound)
    bound.invoke("Go", default_headers={"A": "2"})
    assert emulator.requests[0].headers.items() >= {("authorization", "Bearer ann"), ("a", "2")}


@pytest.mark.parametrize("header", ["X-Auth-Token", "CF-Access-Client-Secret", "Cookie", "api-key"])
def test_a_gateways_credential_makes_an_account_of_its_own(header):
    emulator = Emulator(answer)
    model, message = emulator.chat_model(), HumanMessage([image_block(picture())])
    for tenant in ("ann", "bob", "ann"):
        model.invoke([message], default_headers={header: tenant})
    assert len(emulator.files.uploads) == 2


def test_what_was_bound_survives_in_a_token_count():
    seen = []

    def count(request):
        seen.append((request.headers["x-api-key"], json.loads(request.content)))
        return httpx.Response(200, json={"input_tokens": 3})

    bound = mocked(count).bind(**TENANT).bind_tools([get_weather])
    assert bound.count_tokens("Go") == asyncio.run(bound.acount_tokens("Go")) == 3
    facts = [(key, body["model"], len(body["tools"])) for key, body in seen]
    assert facts == [("tenant-key", "deepseek-v4-pro", 1)] * 2


def test_structured_output_keeps_server_tools_and_warns_of_others():
    emulator = Emulator(answer)
    with pytest.warns(SettingsWarning, match="leaves out the bound tools"):
        extract = (
            emulator.chat_model()
            .bind_tools([WEB_SEARCH, get_weather])
            .with_structured_output(Person)
        )
    assert extract.invoke("Go") == Person(name="Ann")
    sent = [tool.get("type", tool["name"]) for tool in emulator.requests[0].body["tools"]]
    assert sorted(sent) == ["Person", "deepseek_web_search"]


@pytest.mark.parametrize(
    "house",
    [
        {"auth_token": "house"},
        {"api_key": "house"},
        {"default_headers": {"Authorization": "Bearer house"}},
    ],
)
@pytest.mark.parametrize("own", ["api_key", "auth_token", "anthropic_api_key"])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_calls_credential_replaces_the_models(house, own, is_bound):
    emulator = Emulator(["Hi"])
    model = emulator.chat_model().bind(**house) if is_bound else emulator.chat_model(**house)
    model.invoke("Go", **{own: "tenant"})
    headers = emulator.requests[0].headers
    sent = [headers[name] for name in ("x-api-key", "authorization") if name in headers]
    assert [value.removeprefix("Bearer ") for value in sent] == ["tenant"]


def test_a_function_gives_the_user_and_parts_the_llm_cache(invoke):
    user = ContextVar("user")
    emulator = Emulator(lambda request: request.body["metadata"]["user_id"])
    model = emulator.chat_model(user_id=user.get, cache=InMemoryCache())
    for name in ("ann", "bob", "ann"):
        user.set(name)
        assert invoke(model, "Go").text == name
    assert len(emulator.requests) == 2


def test_a_user_function_that_raises_is_named():
    with pytest.raises(InvalidRequestError, match="gives user_id raised LookupError"):
        Emulator([]).chat_model(user_id=ContextVar("unset").get).invoke("Go")


def test_equal_settings_are_not_taken_for_the_same():
    class Logger(list):
        def __call__(self, body):
            self.append(body["messages"][0]["content"][0]["text"])

    emulator, first, second = Emulator(answer), Logger(), Logger()
    model = emulator.chat_model()
    model.invoke("Ann's", request_extensions=[first], extra_body={"flag": 1})
    first.clear()
    model.invoke("Bob's", request_extensions=[second], extra_body={"flag": True})
    assert (first, second) == ([], ["Bob's"])
    assert emulator.requests[1].body["flag"] is True


async def test_a_header_for_each_call_makes_no_new_account(clock):
    emulator = Emulator(lambda request: Stall("Hi", seconds=1))
    model = emulator.chat_model(max_concurrent_requests=2)
    message = HumanMessage([image_block(picture())])
    await asyncio.gather(
        *(
            model.ainvoke([message], default_headers={"Idempotency-Key": uuid.uuid4().hex})
            for _ in texts(12)
        )
    )
    assert (emulator.peak_concurrency, len(emulator.files.uploads)) == (2, 1)


@pytest.mark.parametrize(
    "body",
    [
        {"api_key": "hush"},
        {"route": [{"access_token": "hush"}]},
        {"auth": {"bearer": "hush"}},
        {"api_keys": ["hush"]},
    ],
)
def test_a_secret_in_extra_body_is_sent_and_not_shown(body):
    emulator = Emulator(answer)
    model = ChatDeepSeekMessages(api_key=KEY, extra_body=body)
    bound = ChatDeepSeekMessages(api_key=KEY).bind(extra_body=body)
    for runnable in (model, bound):
        assert "hush" not in repr(runnable) + dumps(runnable)
        runnable.invoke("Go", http_client=httpx.Client(transport=emulator.transport))
        assert emulator.requests[-1].body.items() >= body.items()
