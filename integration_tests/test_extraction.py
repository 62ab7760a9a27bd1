"""Documents by the hundred, against a model that slips in every known way on a tenth of them."""

import json
import re

from langchain_core.caches import InMemoryCache
from pydantic import BaseModel, Field

from langchain_deepseek_messages.testing import Call, Emulator, Reply

DOCUMENTS = 300


class Invoice(BaseModel):
    number: int | None = Field(default=None, ge=0)
    tags: list[str] = []


def answering(arguments):
    return Reply(calls=[Call("Invoice", arguments)])


NEAR_MISSES = [
    lambda right: answering({"arguments": right}),
    lambda right: answering({"input": json.dumps(right)}),
    lambda right: answering({**right, "tags": json.dumps(right["tags"])}),
]
SLIPS = [
    lambda right: answering({**right, "tags": 5}),
    lambda right: answering({**right, "number": -1}),
    lambda right: answering('{"number": 12,, }'),
    lambda right: answering('{"number": 1e999}'),
    lambda right: answering({"input": "an invoice"}),
    lambda right: Reply(thinking=json.dumps(right)),
    lambda right: Reply('<｜｜DSML｜｜invoke name="Invoice"> Done.'),
]
WAYS = NEAR_MISSES + SLIPS


def respond(request):
    number = int(re.search(r"Invoice (\d+)", request.prompt)[1])
    right = {"number": number, "tags": ["paid"]}
    is_first_try = [len(turn["content"]) for turn in request.body["messages"]] == [1]
    if is_first_try and number % 10 == 0:
        return WAYS[number // 10 % len(WAYS)](right)
    return answering(right)


def test_every_result_is_right_and_a_resume_costs_nothing():
    emulator = Emulator(respond)
    model = emulator.chat_model(thinking=True, cache=InMemoryCache())
    extract = model.with_structured_output(Invoice)
    documents = [f"Invoice {number}" for number in range(DOCUMENTS)]
    expected = [Invoice(number=number, tags=["paid"]) for number in range(DOCUMENTS)]

    assert [extract.invoke(document) for document in documents] == expected
    assert [extract.invoke(document) for document in documents[::10]] == expected[::10]
    assert len(emulator.requests) - DOCUMENTS == 21  # 30 slips, of which 9 are near misses
