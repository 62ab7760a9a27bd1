"""What a trace, a repr and a dump show of a call."""

import pickle

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.load import dumps, loads
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import KEY, get_time, get_weather


class City(BaseModel):
    name: str


class Trace(BaseCallbackHandler):
    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.params = kwargs["invocation_params"]


def traced(runnable):
    runnable.invoke("Go", {"callbacks": [trace := Trace()]})
    return trace.params


def test_a_second_bind_hides_keys_and_sends_them():
    emulator = Emulator(["Done."])
    bound = emulator.chat_model().bind_tools([City]).with_config(tags=["a"])
    bound = bound.bind(default_headers={"x-token": KEY})
    assert KEY not in repr(bound) + dumps(bound) + str(traced(bound))
    assert emulator.requests[0].headers["x-token"] == KEY


def test_a_binding_is_stored_and_loaded():
    model = ChatDeepSeekMessages(api_key=KEY, base_url="http://127.0.0.1:9")
    bound = model.bind_tools([City]).bind(top_p=0.5)
    assert pickle.loads(pickle.dumps(bound)).kwargs == bound.kwargs
    loaded = loads(
        dumps(bound),
        allowed_objects=[ChatDeepSeekMessages, type(bound)],
        valid_namespaces=["langchain_deepseek_messages"],
        secrets_map={"DEEPSEEK_API_KEY": KEY},
    )
    assert loaded.kwargs == bound.kwargs


def test_a_key_in_the_body_is_not_traced():
    model = Emulator(["Done."]).chat_model().bind(extra_body={"api_key": KEY, "seed": 1})
    assert traced(model)["extra_body"] == {"seed": 1}


@pytest.mark.parametrize(
    ("bind", "thinks"),
    [
        (lambda model: model.with_structured_output(City), False),
        (lambda model: model.with_structured_output(City, thinking=True), True),
        (lambda model: model.bind(response_format=City), False),
        (lambda model: model.bind_tools([get_time], response_format=City), True),
        (lambda model: model.bind_tools([City, get_weather], tool_choice="City"), False),
        (lambda model: model.bind_tools([City, get_weather], tool_choice="any"), True),
    ],
)
def test_a_trace_shows_the_thinking_that_is_sent(bind, thinks):
    emulator = Emulator([Reply(calls=[Call("City", {"name": "Oslo"})])])
    assert traced(bind(emulator.chat_model()))["thinking"] is thinks
    assert (emulator.requests[0].body.get("thinking") != {"type": "disabled"}) is thinks
