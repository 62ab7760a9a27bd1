from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Emulator, Server


@dataclass
class Served:
    emulator: Emulator
    server: Server
    model: ChatDeepSeekMessages


@pytest.fixture
def serve(request):
    """Start an emulator on a loopback socket, with a model that uses its own connections."""
    with ExitStack() as stack:

        def start(script, **settings):
            emulator = Emulator(script)
            server = stack.enter_context(emulator.serve())
            key = f"key-{id(emulator)}"
            model = ChatDeepSeekMessages(base_url=server.base_url, api_key=key, **settings)
            return Served(emulator, server, model)

        yield start
