import uuid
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
def backend():
    """Modules about the network override this with `every_backend`."""
    return "httpx"


@pytest.fixture
def serve(backend):
    """Start an emulator on a loopback socket, with a model that uses its own connections."""
    with ExitStack() as stack:

        def start(script, limit=None, **settings):
            emulator = Emulator(script, concurrency_limit=limit)
            settings = {"http_backend": backend, **settings}
            server = stack.enter_context(emulator.serve())
            key = f"key-{uuid.uuid4()}"
            model = ChatDeepSeekMessages(base_url=server.base_url, api_key=key, **settings)
            return Served(emulator, server, model)

        yield start
