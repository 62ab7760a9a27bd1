"""Carries the emulator's responses over a loopback socket."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import httpx

from ._outgoing import Outgoing, error_response
from ._script import Status


class Server:
    """A running loopback server. Get one from `Emulator.serve`, in a `with` statement."""

    def __init__(self, respond: Callable[[httpx.Request], Outgoing], port: int = 0) -> None:
        self._http = _HttpServer(respond, port)
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self._http.server_port}/anthropic"

    @property
    def connections(self) -> int:
        """How many connections clients have made."""
        return self._http.accepted

    @property
    def open_connections(self) -> int:
        """How many of those are still open."""
        return len(self._http.open_sockets)

    def close(self) -> None:
        self._http.shutdown()
        self._http.closing.set()
        for connection in list(self._http.open_sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._http.server_close()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, respond: Callable[[httpx.Request], Outgoing], port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.accepted = 0
        self.open_sockets: set[socket.socket] = set()
        self.closing = threading.Event()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.accepted += 1
        self.open_sockets.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self.open_sockets.discard(request)


class _Handler(BaseHTTPRequestHandler):
    server: _HttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients hang up when they cancel
            super().handle()

    def do_POST(self) -> None:
        outgoing = self._respond()
        try:
            self._write(outgoing)
        finally:
            outgoing.on_end()

    def _write(self, outgoing: Outgoing) -> None:
        self.send_response_only(outgoing.status)
        for name, value in {**outgoing.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for action in outgoing.play():
            if isinstance(action, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(action), action) if action else b"")
            elif action is None or self.server.closing.wait(action):
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_DELETE = do_POST  # noqa: N815

    def _respond(self) -> Outgoing:
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = f"http://127.0.0.1{self.path}"
        request = httpx.Request(self.command, url, headers=self.headers.items(), content=content)
        try:
            return self.server.respond(request)
        except Exception as error:  # a 400, so that the client shows it at once
            return error_response(Status(400, f"The emulator's script raised {error!r}"))
