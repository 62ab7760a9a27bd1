"""What `invoke` returns when LangChain has summed the reply from chunks, or cached it."""

import pytest
from langchain_core.caches import InMemoryCache

from langchain_deepseek_messages.errors import ReplyWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import ROUTES, get_weather

REFUSED = Reply("BAD", thinking="BAD", calls=[Call("get_weather", {"city": "BAD"})], refusal="no")


@pytest.mark.parametrize("name", ["invoke", "ainvoke", "graph_messages", "agraph_messages"])
def test_invoke_returns_nothing_refused_although_it_streams(name, output_version):
    model = Emulator([REFUSED]).chat_model(streaming=True, output_version=output_version)
    with pytest.warns(ReplyWarning, match="refused"):
        reply = ROUTES[name](model.bind_tools([get_weather]), ["Go"])
    assert "BAD" not in repr(reply)
    assert [block["refusal"] for block in reply.content] == ["no"]


def test_a_cached_reply_with_no_valid_call_warns_again(invoke):
    script = [Reply(calls=[Call("get_weather", "{city")])] * 2
    model = Emulator(script).chat_model(cache=InMemoryCache()).bind_tools([get_weather])
    with pytest.warns(ReplyWarning) as first:
        invoke(model, "Go")
    assert not any("cache" in str(warning.message) for warning in first)
    with pytest.warns(ReplyWarning, match="LLM cache"):
        invoke(model, "Go")
