"""The README, the docs and the examples, run as a reader would run them."""

import re
import runpy
from pathlib import Path

import pytest

from benchmarks.bill import own_profiles
from integration_tests.support import by_rule
from langchain_deepseek_messages import errors
from langchain_deepseek_messages._config import call_config
from langchain_deepseek_messages._config.settings import SETTING_NAMES
from langchain_deepseek_messages.attachments import AttachmentPolicy
from tests.support import picture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TESTED_APART = ("backend", "batch", "chat_backend")
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in TESTED_APART]
PRINTED = {
    "agent": r"(?s)\[thinking\].*\[get_time\].*\[answer\] Yes.*\n +3 .* \d\d% +0\.0+[1-9]",
    "deep_agent": r"(?s)gate shut.*Total: 0\.00[0-2].*subagents.*24 pages: \$0\.0(0[5-9]|[1-9])",
    "long_agent": r"(?s)gate shut.*missed the cache: .*compaction.* [7-9]\d% cached, \$0\.0+[1-9]",
    "prompt_cache": r" \d% without the middleware, [7-9]\d% with",
    "request_extension": r"Delivered: \['pressed quit'\]\nGoodbye! \(title: A farewell\)",
    "text_llm": r"(?s)<tool_result.*Sunny in Oslo.*It is sunny in Oslo",
    "tool_addition": r"(?s)Called: get_time.*Cached in the second: [1-9]\d\d",
    "web_search": r"Source: https://example.com/west-lake",
}


@pytest.fixture(autouse=True)
def _own_profiles():
    """The guide to deep agents and its example register a profile for the whole process."""
    with own_profiles():
        yield


def snippets(page):
    """Yield each one with blank lines before it, so that a traceback names the page's line."""
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example(example, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [example.name])
    monkeypatch.delenv("LIVE", raising=False)
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert "scripted" in printed
    assert re.search(PRINTED[example.stem], printed)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(snippets(page))], ids=lambda path: path.stem
)
def test_the_snippets_of_a_page(page, serve, monkeypatch, tmp_path):
    served = serve(by_rule)
    monkeypatch.setenv("DEEPSEEK_MESSAGES_BASE_URL", served.server.base_url)
    # The server stands for DeepSeek itself, so that the listed prices and abilities hold.
    monkeypatch.setattr(call_config, "OFFICIAL_ROOT", f"{served.server.base_url}/v1")
    monkeypatch.setenv("DEEPSEEK_API_KEY", f"key-for-{page.stem}")
    monkeypatch.chdir(tmp_path)
    Path("photo.png").write_bytes(picture())

    names = {"__name__": "__main__"}
    for snippet in snippets(page):
        exec(compile(snippet, page, "exec"), names)

    rejected = {request.body["model"] for request in served.emulator.requests if request.rejection}
    assert rejected <= {"no-such-model"}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_the_links_of_a_page(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^- \[.+?\]\((.+?)\)", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)
    assert set(PAGES[1:]) <= {ROOT / file for file in listed}


def test_the_reference_names_every_setting_and_error():
    for page, names in {
        "settings": SETTING_NAMES,
        "attachments": AttachmentPolicy.model_fields,
        "errors": errors.__all__,
    }.items():
        text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
        assert [name for name in names if f"`{name}`" not in text] == []
