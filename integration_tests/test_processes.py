"""What only a new interpreter can show."""

import os
import subprocess
import sys

import pytest

from integration_tests.support import echo
from langchain_deepseek_messages.testing import Stall
from tests.support import b64, picture

PREAMBLE = """
import asyncio, gc, os, sys, threading
gc.set_threshold(100_000)  # which makes the imports quicker
from langchain_deepseek_messages import ChatDeepSeekMessages
model = ChatDeepSeekMessages(base_url=sys.argv[1], api_key="key", max_retries=0)
"""


def run(script, served, *arguments):
    command = [
        sys.executable,
        "-W",
        "ignore:This process",
        "-c",
        PREAMBLE + script,
        served.server.base_url,
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_call_imports_no_extra_and_no_sdk(serve):
    modules = run("model.invoke('Go'); print(*sys.modules)", serve(echo))
    unwanted = {
        "PIL",
        "aiohttp",
        "jsonschema_rs",
        "pypdf",
        "anthropic",
        "deepseek_recipe",
        "langchain",
        "langgraph",
        "openai",
    }
    assert unwanted.intersection(modules) == set()


@pytest.mark.parametrize(
    ("module", "needs", "extra"),
    [("testing", "deepseek_recipe", "testing"), ("middleware", "langchain", "agents")],
)
def test_a_missing_extra_is_named(serve, module, needs, extra):
    script = f"""
sys.modules["{needs}"] = None
try:
    import langchain_deepseek_messages.{module}
except ImportError as error:
    print(error)
"""
    assert f"`{extra}`" in run(script, serve(echo))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork")
def test_a_model_used_before_a_fork_works_in_both_processes(serve):
    script = """
model.invoke("before")
if child := os.fork():
    os.waitpid(child, 0)
    print(model.invoke("parent").text)
else:
    print(model.invoke("child").text, asyncio.run(model.ainvoke("loop")).text)
    model.close()
"""
    served = serve(echo)
    assert run(script, served) == ["child", "loop", "parent"]
    assert served.server.connections == 3  # the parent kept its own, and the child made two


def test_slow_work_stays_off_the_event_loop(serve):
    script = """
import time, urllib.request
from PIL import Image

def watch(owner, name):
    original = getattr(owner, name)
    def watched(*arguments, **options):
        on_loop = threading.current_thread() is threading.main_thread()
        print(f"{name}:{'loop' if on_loop else 'thread'}")
        return original(*arguments, **options)
    setattr(owner, name, watched)

watch(urllib.request, "getproxies")
watch(Image.Image, "resize")
watch(time, "sleep")
keys = type("Keys", (), {"fetch": staticmethod(lambda: "key")})
watch(keys, "fetch")

image = {"type": "image", "base64": sys.argv[2], "mime_type": "image/png"}
message = {"role": "user", "content": [image, {"type": "text", "text": "Go"}]}
asyncio.run(model.ainvoke([message], api_key=keys.fetch, attachments={"max_pixels": 16}))
"""
    assert set(run(script, serve(echo), b64(picture()))) == {
        f"{name}:thread" for name in ("getproxies", "resize", "fetch")
    }


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork")
def test_a_fork_during_another_threads_first_call_works(serve):
    script = """
import signal, time

class SlowImports:
    def find_spec(self, name, path, target=None):
        time.sleep(0.001)

model._serialized  # LangChain computes this under a lock of its own, in Python 3.11
sys.meta_path.insert(0, SlowImports())
settings = {"max_concurrent_requests": 1}
(first := threading.Thread(target=model.invoke, args=["slow"], kwargs=settings)).start()
for _ in range(3):
    time.sleep(0.1)
    if not (child := os.fork()):
        signal.alarm(20)
        print(model.invoke("child", **settings).text, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
first.join()
"""
    served = serve(lambda r: Stall("Late", seconds=1, after=1) if echo(r) == "slow" else echo(r))
    assert run(script, served) == ["child"] * 3


def test_an_interrupt_inside_httpcores_lock_poisons_no_connection(serve):
    script = """
import faulthandler, httpcore._synchronization as locks
faulthandler.dump_traceback_later(10, exit=True)
enter = locks.ThreadLock.__enter__
for fatal in 1, 3:  # as the request is sent, and as its response is closed
    entries = []
    def interrupted(lock):
        entries.append(enter(lock))
        if len(entries) == fatal:
            raise KeyboardInterrupt
    model.invoke("warm")
    locks.ThreadLock.__enter__ = interrupted
    try:
        model.invoke("interrupted")
    except KeyboardInterrupt:
        locks.ThreadLock.__enter__ = enter
        print(model.invoke("next").text)
"""
    assert run(script, serve(echo)) == ["next", "next"]


@pytest.mark.skipif(sys.platform != "linux", reason="It counts /proc/self/fd")
@pytest.mark.parametrize(("backend", "held"), [("httpx", 0), ("httpx", 150), ("aiohttp", 150)])
def test_more_streams_than_descriptors(serve, backend, held):
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

async def read(text):
    stream = model.astream(text, http_backend="{backend}")
    return "".join([chunk.text async for chunk in stream]) == text

async def main():
    await read("warm")
    files = [open(os.devnull) for _ in range({held})]
    print(sum(await asyncio.gather(*(read(str(number)) for number in range(300)))))
    print(len(os.listdir("/proc/self/fd")) - len(files) < 50)
    for file in files:
        file.close()

asyncio.run(main())
"""
    served = serve(lambda request: Stall(echo(request), seconds=0.5, after=1))
    assert run(script, served) == ["300", "True"]
