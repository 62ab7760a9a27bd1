import json
import logging
import os
import threading
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import sqlalchemy

from benchmarks.frames import whole_reply
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Emulator, Server
from tests.support import KEY, ROUTES


@dataclass
class Served:
    emulator: Emulator
    server: Server
    model: ChatDeepSeekMessages


@pytest.fixture(autouse=True)
def _logger_as_it_was():
    """The manual's snippets set the logger up."""
    logger = logging.getLogger("langchain_deepseek_messages")
    level, handlers = logger.level, list(logger.handlers)
    yield
    logger.setLevel(level)
    logger.handlers = handlers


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


@pytest.fixture(params=["invoke", "ainvoke", "astream", "ainvoke on aiohttp", "astream on aiohttp"])
def call(request):
    """Calls a URL once, by each of the ways in which a call can use the network."""
    route, _, backend = request.param.partition(" on ")

    def call(url, **settings):
        settings = {
            "api_key": KEY,
            "max_retries": 0,
            "http_backend": backend or "httpx",
            **settings,
        }
        return ROUTES[route](ChatDeepSeekMessages(base_url=url, **settings), "Go")

    return call


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """The SQLAlchemy URL of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/spend.db"
    if "POSTGRES_URL" not in os.environ:
        pytest.skip("POSTGRES_URL is not set: run `make test-postgres`")
    server = sqlalchemy.make_url(os.environ["POSTGRES_URL"]).set(drivername="postgresql+psycopg")
    name = f"test_{uuid.uuid4().hex}"
    options = {"isolation_level": "AUTOCOMMIT", "poolclass": sqlalchemy.NullPool}
    with sqlalchemy.create_engine(server, **options).connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return server.set(database=name).render_as_string(hide_password=False)


@pytest.fixture
def recorder():
    """A server that answers in either protocol, and keeps the bodies that it gets."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(whole_reply("text", 3, messages=self.path.endswith("messages")))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()
        thread.join()
