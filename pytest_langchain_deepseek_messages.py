"""The `deepseek_emulator` fixture.

pytest imports this module in every project that has the package installed. It stands outside the
package, so that nothing else is imported until a test asks for the fixture.
"""

import uuid
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from langchain_deepseek_messages.testing import Emulator

_EMULATOR = pytest.StashKey["Emulator"]()


@pytest.fixture
def deepseek_emulator(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> "Emulator":
    """An emulator that answers every `ChatDeepSeekMessages`, wherever that was built.

    Script it with `add`. The test fails if it leaves a line unused.
    """
    from langchain_deepseek_messages import ChatDeepSeekMessages
    from langchain_deepseek_messages.testing import Emulator

    emulator = request.node.stash[_EMULATOR] = Emulator([])
    wired = emulator.chat_model()
    clients = wired._clients(wired)
    monkeypatch.setattr(ChatDeepSeekMessages, "_clients", lambda model, settings: clients)
    monkeypatch.setenv("DEEPSEEK_API_KEY", f"emulated-{uuid.uuid4().hex}")
    return emulator


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    emulator = item.stash.get(_EMULATOR, None)
    if emulator and emulator.unused_lines:
        pytest.fail(f"The script has unused lines: {emulator.unused_lines}", pytrace=False)
