"""A minimal HTTP/1.1 server in a process of its own, so that its CPU is not the client's."""

import asyncio
import multiprocessing
import re
import ssl
from contextlib import contextmanager, suppress

END_OF_BODY = b"0\r\n\r\n"


def head(status=200, content_type="text/event-stream", extra=""):
    lines = f"HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\n{extra}"
    return f"{lines}transfer-encoding: chunked\r\n\r\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@contextmanager
def serve(respond, certificate=None):
    """Yield the URL of a server that awaits `respond(path, body, writer)` for each request.

    With the path of a PEM file that holds a certificate and its key, it speaks TLS.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(respond, theirs, certificate), daemon=True)
    process.start()
    try:
        if not ours.poll(60):
            raise RuntimeError("The loopback server did not start.")
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
        process.join()


def _tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


def _main(respond, pipe, certificate):
    async def handle(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while not writer.is_closing():
                request = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"content-length: (\d+)", request, re.IGNORECASE)
                body = await reader.readexactly(int(length[1]))
                await respond(request.split()[1].decode(), body, writer)
                await writer.drain()
        writer.close()

    async def run():
        server = await asyncio.start_server(
            handle, "127.0.0.1", 0, backlog=4096, ssl=certificate and _tls(certificate)
        )
        pipe.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(run())
