import json

import httpx

from langchain_deepseek_messages.testing import Emulator
from tests.support import calling, get_weather, mocked, result


def test_a_gateway_that_removes_blank_thinking_gets_a_filler_from_then_on():
    emulator = Emulator(lambda request: "Sunny.")
    upstream = httpx.Client(transport=emulator.transport)

    def gateway(request):
        body = json.loads(request.content)
        for turn in body["messages"]:
            turn["content"] = [b for b in turn["content"] if b.get("thinking", "x").strip()]
        reply = upstream.post("http://127.0.0.1/messages", json=body, headers={"x-api-key": "k"})
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    for _ in range(2):
        model = mocked(gateway, base_url="http://127.0.0.1/removes-blanks")
        assert model.bind_tools([get_weather]).invoke(["Go", calling("a"), result("a")]).text

    assert [bool(request.rejection) for request in emulator.requests] == [True, False, False]
    assert emulator.requests[-1].body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": ".",
    }
