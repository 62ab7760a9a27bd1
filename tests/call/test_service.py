import asyncio
from decimal import Decimal

import httpx
import pytest

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.testing import Emulator
from tests.support import KEY, get_weather, image_block, mocked, picture


@pytest.fixture(params=["", "a"], ids=["sync", "async"])
def ask(request):
    def ask(model, method, *arguments, **options):
        answer = getattr(model, request.param + method)(*arguments, **options)
        return asyncio.run(answer) if request.param else answer

    return ask


def test_the_count_is_that_of_the_request(ask):
    model = Emulator(["Hi"]).chat_model(effort="low")
    messages = [("system", "Rules"), ("user", ["Look:", image_block(picture())])]
    count = ask(model, "count_tokens", messages, tools=[get_weather])
    assert count == model.invoke(messages, tools=[get_weather]).usage_metadata["input_tokens"]


def test_an_endpoint_that_cannot_count(ask):
    with pytest.raises(errors.NotFoundError, match="get_num_tokens_from_messages"):
        ask(mocked(lambda request: httpx.Response(404)), "count_tokens", "Go")


def test_models_and_balance(ask):
    model = Emulator([]).chat_model()
    flash, _ = ask(model, "list_models")
    assert (flash.id, flash.context_window) == ("deepseek-flash", 2**20)
    assert ask(model, "get_balance").balance_infos[0].total_balance == Decimal("100.00")


@pytest.mark.parametrize(
    ("base_url", "models", "balance"),
    [
        (None, "https://api.deepseek.com/models", "https://api.deepseek.com/user/balance"),
        ("http://a.test/x/anthropic", "http://a.test/x/models", "http://a.test/x/user/balance"),
        ("http://anthropic", "http://anthropic/v1/models", "http://anthropic/user/balance"),
    ],
)
def test_the_key_goes_only_to_the_configured_host_with_retries(base_url, models, balance, pauses):
    seen = []

    def respond(request):
        seen.append((str(request.url), request.headers["authorization"]))
        return httpx.Response(200 if len(seen) > 1 else 503, json={"data": [{"id": "a"}]})

    model = mocked(respond, base_url=base_url, max_retries=1)
    assert (model.list_models()[0].id, model.get_balance().is_available) == ("a", None)
    assert seen == [(url, f"Bearer {KEY}") for url in (models, models, balance)]


def test_an_answer_that_is_not_json():
    with pytest.raises(errors.InvalidResponseError, match="model list"):
        mocked(lambda request: httpx.Response(200, text="<html>")).list_models()
