"""The overnight job, through crashes and empty purses."""

import json
import runpy
from pathlib import Path

import pytest

from langchain_deepseek_messages.testing import Emulator, Status

EXAMPLES = Path(__file__).parents[1] / "examples"
OUTPUT = Path("invoices.jsonl")


@pytest.fixture
def run(clock, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LIVE", raising=False)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(*options, fault=lambda request: None):
        def chat_model(script, concurrency_limit, cache, **settings):
            emulator = Emulator(lambda request: fault(request) or script(request), cache=cache)
            return emulator.chat_model(**settings)

        if fault:
            monkeypatch.setattr("backend.chat_model", chat_model)
        monkeypatch.setattr("sys.argv", ["batch.py", "--documents", "30", *options])
        runpy.run_path(str(EXAMPLES / "batch.py"))
        return capsys.readouterr().out

    return run


def test_it_resumes_after_a_torn_line(run):
    OUTPUT.write_bytes(b'{"id": "doc-0"}\n{"id": "doc-1", "note": "\xe4\xb8')
    printed = run("--off-peak", fault=None)
    assert "29 to do: about $" in printed
    assert "29 extracted, 1 done before, 0 left" in printed
    assert len({json.loads(line)["id"] for line in OUTPUT.read_text().splitlines()}) == 30


def test_it_lists_failures_and_tries_them_on_the_next_run(run):
    printed = run(fault=lambda request: "Invoice 7:" in request.prompt and Status(400, "Odd"))
    assert "doc-7: The request failed (HTTP 400): Odd" in printed
    assert "1 extracted, 29 done before, 0 left" in run()


def test_it_waits_out_a_long_outage(run, clock):
    assert "30 extracted" in run(fault=lambda request: clock.elapsed < 1200 and Status(503))


def test_it_stops_at_the_budget_and_at_an_empty_balance(run):
    assert "Stopped early: " in run("--budget", "0.001")
    assert 0 < len(OUTPUT.read_text().splitlines()) < 29
    printed = run(fault=lambda request: Status(402, "Insufficient Balance"))
    assert printed.count("Insufficient Balance") == 1
    assert "\n0 extracted" in printed
