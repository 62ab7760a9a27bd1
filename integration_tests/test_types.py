"""What an editor says about the manual's snippets, and about code that is wrong."""

import re
import subprocess
import sys

import pytest

from integration_tests.test_manual import PAGES, ROOT, snippets

# In each file and not on the command line, so that mypy can use the cache of `make lint`.
LENIENT = "# mypy: no-warn-no-return, allow-untyped-defs, allow-untyped-calls, allow-any-generics\n"
RIGHT = """
from typing import assert_type
from pydantic import BaseModel
from langchain_deepseek_messages import ChatDeepSeekMessages

class City(BaseModel):
    name: str

model = ChatDeepSeekMessages(model_name="a", attachments={"upload": False}, timeout=None)
ChatDeepSeekMessages(stop="END")
assert_type(model.timeout, float)
assert_type(model.model_name, str)
assert_type(model.with_structured_output(City).invoke("Go"), City)
assert_type(model.with_structured_output(list[City]).invoke("Go"), list[City])
assert_type(model.with_structured_output(City | None).invoke("Go"), City | None)
"""
WRONG = """
from langchain_deepseek_messages import ChatDeepSeekMessages

ChatDeepSeekMessages(reasoning_effort="hihg")
"""


@pytest.mark.parametrize(
    "checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_only_the_wrong_program_is_flagged(checker, tmp_path):
    programs = {f"page_{page.stem}": "\n".join(map(str.lstrip, snippets(page))) for page in PAGES}
    for name, program in {**programs, "right": RIGHT, "wrong": WRONG}.items():
        (tmp_path / f"{name}.py").write_text(LENIENT + program, encoding="utf-8")

    command = [sys.executable, "-m", *checker, str(tmp_path)]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    assert re.findall(r"(\w+)\.py:\d+\S*(?: -)? error", printed) == ["wrong"], printed
