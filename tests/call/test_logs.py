import asyncio
import logging
import re

import pytest

from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall, Status
from tests.support import KEY, get_time, image_block, picture

SECRET = "Confidential"


def test_each_event_leaves_a_line_and_none_holds_a_secret(caplog, pauses):
    caplog.set_level(logging.DEBUG, "langchain_deepseek_messages")
    named = Status(429, f"{SECRET}: your concurrency limit of 5")
    stray = Reply(calls=[Call("get_time")])
    script = [Status(429, SECRET), named, Cut(SECRET, 4), SECRET, stray]
    model = Emulator(script).chat_model(
        api_key=KEY,
        default_headers={"a": SECRET},
        user_id=SECRET,
        stop=[SECRET + "!"],
        thinking=True,
    )
    question = [("user", [SECRET, image_block(picture(seed=99))])]

    reply = model.bind_tools([get_time], tool_choice="any").invoke(question)

    infos = [record.message for record in caplog.records if record.levelno == logging.INFO]
    kinds = "Upload Request Retry Request Waiting The Request Retry Request Follow-up: Request"
    assert [line.split()[0] for line in infos] == kinds.split()
    assert re.fullmatch(
        r"Request to deepseek-flash: status=200 trace_id=\w{32} seconds=[\d.]+ input=\d+ "
        r"cached=[1-9]\d* output=\d+ end=tool_use",
        infos[-1],
    )
    assert reply.response_metadata["requests"] == 5
    assert re.search(r"Sending \d+ bytes, 1 turns and 1 tools.*max_tokens", caplog.text)
    assert SECRET not in caplog.text
    assert KEY not in caplog.text


def test_a_correction_is_logged_with_its_reason(caplog):
    caplog.set_level(logging.INFO, "langchain_deepseek_messages")
    Emulator(["", "Hi"]).chat_model().invoke("Go")
    assert "Correction: the reply has no answer" in caplog.text


def figures(caplog):
    """Return the fields of each request's record, as a JSON formatter would find them."""
    records = [vars(record) for record in caplog.records if hasattr(record, "deepseek_end")]
    return [
        {name.removeprefix("deepseek_"): each[name] for name in each if "deepseek_" in name}
        for each in records
    ]


def test_a_requests_record_has_its_figures_as_fields(caplog, clock):
    caplog.set_level(logging.INFO, "langchain_deepseek_messages")
    slow = Stall(Reply("Hi", usage={"input_tokens": 70, "output_tokens": 9}), seconds=3)
    reply = Emulator([Status(503), slow]).chat_model().invoke("Go")
    failed, answered = figures(caplog)
    assert (failed["end"], failed["status"], failed["cost"]) == ("SERVER", 503, 0)
    assert answered == {
        "model": "deepseek-flash",
        "status": 200,
        "request_id": reply.response_metadata["request_id"],
        "end": "end_turn",
        "seconds": pytest.approx(3, abs=0.1),
        "seconds_queued": 0,
        "seconds_to_first_token": pytest.approx(3, abs=0.1),
        "input_tokens": 70,
        "cache_read_tokens": 0,
        "output_tokens": 9,
        "cost": reply.response_metadata["cost"]["total"],
        "currency": "USD",
        "pages": 0,
    }


def test_a_stopped_request_is_logged_with_its_cost(caplog):
    caplog.set_level(logging.INFO, "langchain_deepseek_messages")
    with track_spend() as spend:
        next(Emulator(["One two three"]).chat_model().stream("Go"))
    ((end, cost),) = [(each["end"], each["cost"]) for each in figures(caplog)]
    assert (end, cost, cost > 0) == ("cancelled", spend.total, True)


@pytest.mark.parametrize(("reply_mode", "first_token"), [("stream", 0), ("whole", 10)])
async def test_a_reply_tells_where_its_time_went(reply_mode, first_token, clock):
    emulator = Emulator(lambda request: Stall("One two three", seconds=10, after=-3))
    model = emulator.chat_model(max_concurrent_requests=1, reply_mode=reply_mode)
    _, second = await asyncio.gather(model.ainvoke("1"), model.ainvoke("2"))
    expected = {"queued": 10, "to_first_token": 10 + first_token, "total": 20}
    assert second.response_metadata["seconds"] == pytest.approx(expected, abs=0.1)


def test_every_route_gives_the_times_once(route):
    seconds = route(Emulator(["Hi"]).chat_model(), "Go").response_metadata["seconds"]
    assert 0 <= seconds["queued"] <= seconds["to_first_token"] <= seconds["total"]
