import logging
import re

from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Status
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
