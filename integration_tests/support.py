import asyncio
import socket
import threading
import time
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 10


def echo(request):
    return request.body["messages"][-1]["content"][-1]["text"]


def eventually(condition):
    """Say whether something that another thread brings about comes true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


async def aeventually(condition):
    return await asyncio.to_thread(eventually, condition)


@contextmanager
def raw_server(*script):
    """Answer one request with these bytes and pauses, then hold the connection open in silence."""
    finished, requests = threading.Event(), []

    def answer(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            requests.append(connection.recv(2**16))
            for action in script:
                if isinstance(action, bytes):
                    connection.sendall(action)
                else:
                    finished.wait(action)
            finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        (thread := threading.Thread(target=answer, args=(listener,))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            finished.set()
            thread.join()
