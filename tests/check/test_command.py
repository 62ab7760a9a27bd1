import json
import runpy
from dataclasses import replace

import pytest

from integration_tests.support import capable
from langchain_deepseek_messages.testing import Emulator, Status
from tests.support import KEY


@pytest.fixture
def check(deepseek_emulator, monkeypatch, capsys, pauses):
    """Runs the command as `python -m` does, against an endpoint that answers by this function."""

    def check(respond, *options):
        monkeypatch.setattr(deepseek_emulator, "_responder", respond)
        monkeypatch.setattr("sys.argv", ["", "check", *options])
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("langchain_deepseek_messages", run_name="__main__")
        return ended.value.code, capsys.readouterr()

    return check


def test_at_deepseek_all_works_for_under_a_cent(check, deepseek_emulator):
    status, printed = check(capable, "--json")
    report = json.loads(printed.out)
    assert [name for name, probe in report["probes"].items() if not probe["works"]] == []
    assert (status, report["arguments"]) == (0, {"model": "deepseek-flash"})
    assert "[16/16] token counting" in printed.err
    most_output = sum(request.body["max_tokens"] for request in deepseek_emulator.requests)
    assert 0 < report["usage"]["cost"] + most_output * 1.2e-6 < 0.01
    assert (len(deepseek_emulator.files.uploads), deepseek_emulator.files.stored) == (1, {})


def test_thinking_that_uses_up_a_probes_tokens_is_no_failure(check):
    _, printed = check(lambda r: replace(capable(r), thinking="Hm. " * 500), "--json")
    assert failing(printed) == {}


def test_a_difference_at_deepseek_is_marked(check):
    _, printed = check(lambda r: Status(400) if "MANGO" in r.prompt else capable(r))
    assert printed.out.count("[differs") == 1
    assert "mid_conversation_system_messages=False" in printed.out


def test_a_host_that_refuses_streams_gets_whole_replies(check):
    _, printed = check(lambda r: Status(400) if r.body["stream"] else capable(r), "--json")
    assert failing(printed) == {"streaming": "INVALID_REQUEST (HTTP 400)"}
    expected = {"model": "deepseek-flash", "reply_mode": "whole", "disable_streaming": True}
    assert json.loads(printed.out)["arguments"] == expected


def failing(printed):
    probes = json.loads(printed.out)["probes"]
    return {name: probe["problem"] for name, probe in probes.items() if not probe["works"]}


def test_a_model_that_keeps_a_dropped_rule_gets_no_updates(check):
    _, printed = check(lambda r: "Quince" if "QUINCE" in r.prompt else capable(r), "--json")
    assert failing(printed) == {
        "an update drops old rules": "the model kept a rule that the update left out"
    }
    assert json.loads(printed.out)["arguments"]["mid_conversation_system_messages"] is False


@pytest.mark.parametrize(("seconds", "expected"), [(4, []), (60, ["shared prefix is cached"])])
def test_the_rule_for_fan_outs(check, deepseek_emulator, monkeypatch, pauses, seconds, expected):
    documented = Emulator([], cache="documented", cache_build_seconds=seconds)
    monkeypatch.setattr(deepseek_emulator, "_caches", documented._caches)
    monkeypatch.setattr("time.monotonic", lambda: sum(pauses))
    _, printed = check(capable, "--json")
    assert [name for name in failing(printed) if name != "prompt cache"] == expected


def test_a_host_with_no_tools_and_no_files_gets_its_arguments(check, deepseek_emulator):
    deepseek_emulator.files.available = False
    url = "http://127.0.0.1:9/private"

    def without_tools(request):
        return Status(400, f"No tools at {url}") if request.tool_names else capable(request)

    status, printed = check(without_tools, "--base-url", url, "--bearer")
    for argument in f"base_url='{url}'", "tool_mode='prompt'", "{'upload': False}", "auth_token=":
        assert argument in printed.out
    assert (status, "[differs" in printed.out) == (0, False)
    shared = check(without_tools, "--base-url", url, "--json")[1].out
    assert not any(private in shared for private in (KEY, "127.0.0.1", "private"))


@pytest.mark.parametrize("failure", [Status(401, f"Bad key {KEY}"), Status(404)])
def test_it_stops_at_once_when_chat_fails(check, failure, deepseek_emulator):
    status, printed = check(lambda request: failure)
    assert (status, len(deepseek_emulator.requests)) == (1, 1)
    assert "were not run" in printed.out
    assert KEY not in printed.out


def test_a_bad_url_is_a_usage_error(check):
    status, printed = check(capable, "--base-url", "ftp://127.0.0.1")
    assert (status, "base_url must be" in printed.err) == (2, True)
