"""The fixture and pytest-recording, in a project of a user's own."""

import subprocess
import sys

from integration_tests.test_manual import ROOT, snippets

UNUSED_PLUGINS = (
    "anyio",
    "benchmark",
    "codspeed",
    "hypothesispytest",
    "langsmith_plugin",
    "syrupy",
)
PROJECT = """
import sys

def test_nothing_is_imported_until_it_is_used():
    assert not {"langchain_core", "langchain_deepseek_messages"} & sys.modules.keys()

def test_any_model_is_answered(deepseek_emulator):
    from langchain_deepseek_messages import ChatDeepSeekMessages

    deepseek_emulator.add("One", "Two")
    gateway = ChatDeepSeekMessages(base_url="http://127.0.0.1:9", api_key="real")
    assert [gateway.invoke("Go").text, gateway.invoke("On").text] == ["One", "Two"]

def test_an_unused_line(deepseek_emulator):
    deepseek_emulator.add("Never asked for")
"""


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-q", "--allow-hosts=127.0.0.1", *options]
    command += [f"-pno:{name}" for name in UNUSED_PLUGINS]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def write_snippet(folder, holding):
    (snippet,) = [text for text in snippets(ROOT / "docs/testing.md") if holding in text]
    (folder / "test_manual.py").write_text(snippet, encoding="utf-8")


def test_the_fixture(tmp_path):
    (tmp_path / "test_project.py").write_text(PROJECT)
    printed = run_pytest(tmp_path)
    assert "1 failed, 2 passed" in printed
    assert "unused lines: ['Never asked for']" in printed
    write_snippet(tmp_path, "deepseek_emulator")
    assert "1 passed" in run_pytest(tmp_path, "test_manual.py")


def test_recording_and_replay(tmp_path, serve, monkeypatch):
    served = serve(["Blue."])
    monkeypatch.setenv("DEEPSEEK_MESSAGES_BASE_URL", served.server.base_url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "a-real-key")
    write_snippet(tmp_path, "vcr_config")

    assert "1 passed" in run_pytest(tmp_path, "--record-mode=once")
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    assert "1 passed" in run_pytest(tmp_path)

    (cassette,) = tmp_path.glob("cassettes/*/*.yaml")
    assert len(served.emulator.requests) == 1
    assert "a-real-key" not in cassette.read_text()
