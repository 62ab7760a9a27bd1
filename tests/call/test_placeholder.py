import json

import httpx

from langchain_deepseek_messages.testing import Emulator
from tests.support import calling, get_weather, mocked, result


def test_a_placeholder_is_remembered_for_one_account_and_one_hour(clock):
    emulator = Emulator(lambda request: "Sunny.")
    upstream = httpx.Client(transport=emulator.transport)

    def gateway(request):
        body = json.loads(request.content)
        for turn in body["messages"]:
            turn["content"] = [b for b in turn["content"] if b.get("thinking", "x").strip()]
        reply = upstream.post("http://127.0.0.1/messages", json=body, headers={"x-api-key": "k"})
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    def requests_for_a_call(key):
        before = len(emulator.requests)
        model = mocked(gateway, base_url="http://127.0.0.1/removes-blanks", api_key=key)
        assert model.bind_tools([get_weather]).invoke(["Go", calling("a"), result("a")]).text
        return len(emulator.requests) - before

    assert [requests_for_a_call(key) for key in ("ann", "ann", "bob")] == [2, 1, 2]
    clock.advance(3601)
    assert requests_for_a_call("ann") == 2
    assert emulator.requests[-1].body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": ".",
    }
