"""Programs written against release 0.1.0, and the data that they stored, keep working."""

import importlib
import json
import pickle
import sqlite3
from pathlib import Path

import pytest
from langchain_core.load import loads
from langchain_core.stores import InMemoryByteStore

from langchain_deepseek_messages import ChatDeepSeekMessages
from tests.released import api, scenario
from tests.support import KEY

STORED = Path(__file__).parent / "stored"
API, REQUESTS = (json.loads((STORED / f"{name}.json").read_text()) for name in ("api", "requests"))
# Outside `__all__`, but their names look public, so programs may have imported them.
UNLISTED = {
    "catalog": "DEFAULT_MODEL Catalog Model",
    "extensions": "ExtendedBody",
    "replay": "ENVELOPE_KEY VERSION BlockKind UnusableEnvelopeError align build_envelope",
}


@pytest.mark.parametrize("module", API)
def test_the_public_api_is_kept(module):
    exported = importlib.import_module(module).__all__
    assert list(api.breaks(API[module], api.describe_module(module, exported))) == []


@pytest.mark.parametrize(
    "changed", [lambda a: 0, lambda b, a=1: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0]
)
def test_the_comparison_sees_a_break(changed):
    released = api.describe(lambda a, b=1: 0)
    assert list(api.breaks(released, api.describe(changed)))
    assert not list(api.breaks(released, api.describe(lambda a, b=1, c=2: 0)))


@pytest.mark.parametrize("module", UNLISTED)
def test_unlisted_names_stay_importable(module):
    names = vars(importlib.import_module(f"{api.PACKAGE}.{module}"))
    assert names.keys() >= set(UNLISTED[module].split())


def test_a_checkpointed_thread_goes_on():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript((STORED / "thread.sql").read_text())
    body = scenario.take_turn(database, "Bye.", "Bye.")
    assert body == REQUESTS["thread"]
    assert json.dumps(body["tools"]) == json.dumps(REQUESTS["thread"]["tools"])


@pytest.mark.parametrize(
    ("name", "headers"), [("records", {}), ("records_with_token_header", {"x-session-token": "t"})]
)
def test_an_upload_record_spares_the_upload(name, headers, monkeypatch):
    ((key, record),) = json.loads((STORED / f"{name}.json").read_text()).items()
    monkeypatch.setattr("time.time", lambda: json.loads(record)["uploaded_at"] + 60)
    store = InMemoryByteStore()
    store.mset([(key, record.encode())])
    assert scenario.send_picture(store, default_headers=headers) == ([REQUESTS["picture"]], 0)


def test_a_dumped_model_opens():
    model = loads(
        (STORED / "model.json").read_text(),
        allowed_objects=[ChatDeepSeekMessages],
        valid_namespaces=[api.PACKAGE],
        secrets_map={"DEEPSEEK_API_KEY": KEY},
    )
    assert scenario.ask(model) == REQUESTS["model"]


def test_a_pickled_binding_opens():
    bound = pickle.loads((STORED / "bound_model.pickle").read_bytes())
    assert scenario.ask(bound) == REQUESTS["model"]


def test_a_pickled_model_opens_with_every_later_setting():
    model = pickle.loads((STORED / "model.pickle").read_bytes())
    assert scenario.ask(model) == REQUESTS["model"]
    assert dict(model).keys() == ChatDeepSeekMessages.model_fields.keys()
