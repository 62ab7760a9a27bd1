import copy
import json

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.diagnostics import preview_request
from langchain_deepseek_messages.errors import InvalidRequestError
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import get_time, image_block, picture


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.bind_tools([get_time], top_p=0.5).bind(stop=["END"]).with_retry(),
        lambda model: model.with_structured_output({"title": "get_time"}).with_config(tags=["a"]),
        lambda model: model.with_fallbacks([RunnableLambda(str)]),
    ],
)
def test_the_preview_is_what_is_sent(wrap):
    emulator = Emulator(lambda r: Reply(calls=[Call("get_time")]) if r.tool_names else "Hi")
    model = wrap(emulator.chat_model(user_id="ann"))
    preview = preview_request(model, [("system", "Rules"), "Go"], max_tokens=99)
    assert emulator.requests == []
    model.invoke([("system", "Rules"), "Go"], max_tokens=99)
    assert preview == emulator.requests[0].body


def test_it_needs_no_key_uploads_nothing_and_runs_no_extension():
    model = ChatDeepSeekMessages(base_url="http://127.0.0.1:9", request_extensions=[pytest.fail])
    body = preview_request(model, [HumanMessage([image_block(picture())])])
    assert "<the upload of" in json.dumps(body)
    with pytest.raises(InvalidRequestError, match="RunnableLambda"):
        preview_request(RunnableLambda(str), "Go")


def test_an_extensions_view_can_be_dumped_and_copied():
    seen = []

    def keep(body):
        copy.deepcopy(body)["model"] = "mine"
        seen.append(json.loads(json.dumps(body)))

    emulator = Emulator(["Hi"])
    emulator.chat_model(request_extensions=[keep]).invoke("Go")
    assert seen == [emulator.requests[0].body]
