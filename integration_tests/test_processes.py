"""What only a new interpreter can show."""

import os
import subprocess
import sys

import pytest

from integration_tests.support import echo
from tests.support import b64, picture

PREAMBLE = """
import asyncio, os, sys, threading
from langchain_deepseek_messages import ChatDeepSeekMessages
model = ChatDeepSeekMessages(base_url=sys.argv[1], api_key="key", max_retries=0)
"""


def run(script, served, *arguments):
    command = [sys.executable, "-c", PREAMBLE + script, served.server.base_url, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_call_imports_no_extra_and_no_sdk(serve):
    modules = run("model.invoke('Go'); print(*sys.modules)", serve(echo))
    unwanted = {"PIL", "anthropic", "deepseek_recipe", "langchain", "langgraph", "openai"}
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
import ssl, time, urllib.request
from PIL import Image

def watch(owner, name):
    original = getattr(owner, name)
    def watched(*arguments, **options):
        on_loop = threading.current_thread() is threading.main_thread()
        print(f"{name}:{'loop' if on_loop else 'thread'}")
        return original(*arguments, **options)
    setattr(owner, name, watched)

watch(ssl, "create_default_context")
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
        f"{name}:thread" for name in ("create_default_context", "getproxies", "resize", "fetch")
    }
