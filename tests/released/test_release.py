"""What users stored with an earlier release still opens, and leads to the same requests."""

import json
import pickle
import sqlite3
from pathlib import Path

import pytest
from langchain_core.load import loads
from langchain_core.stores import InMemoryByteStore

from langchain_deepseek_messages import ChatDeepSeekMessages
from tests.released import scenario
from tests.support import KEY

HERE = Path(__file__).parent


@pytest.fixture(params=["stored", "stored_2"])
def stored(request):
    return HERE / request.param


def sent_then(folder, name):
    return json.loads((folder / "requests.json").read_text())[name]


def test_a_checkpointed_thread_goes_on(stored):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript((stored / "thread.sql").read_text())
    body, expected = scenario.take_turn(database, "Bye.", "Bye."), sent_then(stored, "thread")
    assert body == expected
    assert json.dumps(body["tools"]) == json.dumps(expected["tools"])


@pytest.mark.parametrize(
    ("file", "headers"),
    [
        (HERE / "stored/records.json", {}),
        (HERE / "stored/records_with_token_header.json", {"x-session-token": "t"}),
        (HERE / "stored_2/records.json", {}),
    ],
)
def test_an_upload_record_spares_the_upload(file, headers, monkeypatch):
    ((key, record),) = json.loads(file.read_text()).items()
    monkeypatch.setattr("time.time", lambda: json.loads(record)["uploaded_at"] + 60)
    store = InMemoryByteStore()
    store.mset([(key, record.encode())])
    bodies, uploads = scenario.send_picture(store, default_headers=headers)
    assert (bodies, uploads) == ([sent_then(file.parent, "picture")], 0)


def test_a_dumped_model_opens(stored):
    model = loads(
        (stored / "model.json").read_text(),
        allowed_objects=[ChatDeepSeekMessages],
        valid_namespaces=["langchain_deepseek_messages"],
        secrets_map={"DEEPSEEK_API_KEY": KEY},
    )
    assert scenario.ask(model) == sent_then(stored, "model")


def test_a_pickled_binding_opens(stored):
    bound = pickle.loads((stored / "bound_model.pickle").read_bytes())
    assert scenario.ask(bound) == sent_then(stored, "model")


def test_a_pickled_model_opens_with_every_later_setting(stored):
    model = pickle.loads((stored / "model.pickle").read_bytes())
    assert scenario.ask(model) == sent_then(stored, "model")
    assert dict(model).keys() == ChatDeepSeekMessages.model_fields.keys()
