"""Models, workers and faulty databases for the tests of shared budgets."""

import json
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import sqlalchemy

from langchain_deepseek_messages.testing import Emulator, Reply

STORE = "langchain_deepseek_messages._admission.store"
# Output alone has a price, so that a reply of 1,000 tokens costs a cent at any hour.
CENT_A_REPLY = {
    "max_tokens": 1000,
    "models": {"deepseek-flash": {"prices": {"input": 0, "cache_read": 0, "output": 10}}},
}
REPLY = Reply("One two three.", usage={"output_tokens": 1000})

WORKER = """
import asyncio, json, sys
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import SpendLimitError
from langchain_deepseek_messages.spend import SpendStore, track_spend

url, settings, limit, calls = json.loads(sys.argv[1])
model, store = ChatDeepSeekMessages(**settings), SpendStore(url)

async def web_request():
    with track_spend(limit, store=store, name="acme"):
        try:
            await model.ainvoke("Go")
        except SpendLimitError as error:
            assert error.code == "SPEND_LIMIT", error

async def main():
    await asyncio.gather(*(web_request() for _ in range(calls)))

print("Ready", flush=True)
sys.stdin.readline()
asyncio.run(main())
"""


def service(line=REPLY, **settings):
    emulator = Emulator(line if callable(line) else lambda request: line)
    return emulator, emulator.chat_model(**CENT_A_REPLY | settings)


def start_workers(folders, url, served, limit, calls):
    """Start a process in each folder, and let them all go at the same moment.

    A worker runs the copy of the package that is in its folder, if there is one.
    """
    settings = {"base_url": served.server.base_url, "api_key": "key", **CENT_A_REPLY}
    command = [sys.executable, "-c", WORKER, json.dumps([url, settings, limit, calls])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(command, cwd=folder, **pipes) for folder in folders]
    for worker in workers:
        with worker.stdout:
            worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    return workers


class Switch:
    """An engine whose database can be turned off, at a statement or just after a commit."""

    def __init__(self, url):
        self.is_down = False
        self.loses_commit_reply = False
        self.statements = []
        self.engine = sqlalchemy.create_engine(url)
        sqlalchemy.event.listen(self.engine, "before_cursor_execute", self._execute)
        commit = self.engine.dialect.do_commit

        def commit_and_fail(connection):
            commit(connection)
            if self.loses_commit_reply:
                self.loses_commit_reply = False
                raise self.engine.dialect.dbapi.OperationalError("the connection was lost")

        self.engine.dialect.do_commit = commit_and_fail

    def _execute(self, *arguments):
        self.statements.append(threading.current_thread())
        if self.is_down:
            raise sqlalchemy.exc.OperationalError("", None, OSError("the server is down"))


class Relay:
    """Stands between PostgreSQL and its clients, and can drop all that their connections carry."""

    def __init__(self, url):
        url = sqlalchemy.make_url(url)
        self._server = url.host, url.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._peers, self._silent = {}, set()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run)
        self.silent_after = None
        """Bytes after which the connection that sends them next goes silent."""
        self.silences_new = False
        url = url.set(port=self._listener.getsockname()[1]).update_query_dict(
            {"sslmode": "disable"}
        )
        self.url = url.render_as_string(hide_password=False)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._is_closed = True
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def silence(self):
        self._silent |= set(self._peers)

    def _run(self):
        while not self._is_closed:
            heard = self._peers.keys() - self._silent
            for end in select.select([self._listener, *heard], [], [], 0.02)[0]:
                if end is self._listener:
                    self._accept()
                elif end not in self._silent:
                    self._pass_on(end)

    def _accept(self):
        client, server = self._listener.accept()[0], socket.create_connection(self._server)
        self._peers |= {client: server, server: client}
        if self.silences_new:
            self._silent |= {client, server}

    def _pass_on(self, end):
        peer, data = self._peers[end], b""
        with suppress(OSError):
            if data := end.recv(2**16):
                peer.sendall(data)
            else:
                peer.shutdown(socket.SHUT_RDWR)
        if not data:
            self._silent |= {end, peer}
        elif self.silent_after and self.silent_after in data:
            self._silent |= {end, peer}
            self.silent_after = None
