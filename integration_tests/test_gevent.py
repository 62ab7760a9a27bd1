"""gevent may patch the process before or after the package is imported."""

import json
import os
import subprocess
import sys

import pytest
import trustme

from benchmarks.frames import expected_text, replay
from benchmarks.loopback import serve as serve_frames
from integration_tests.support import echo
from langchain_deepseek_messages.testing import Stall
from tests.support import b64, picture

PATCH = "from gevent import monkey; monkey.patch_all()"
IMPORT = """
from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.spend import SpendStore, track_spend
model = ChatDeepSeekMessages(
    base_url=sys.argv[1],
    api_key="key",
    max_retries=0,
    max_concurrent_requests=3,
    models={"deepseek-flash": {"prices": {"input": 1, "cache_read": 1, "output": 1}}},
)
"""
FORK = """
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
ORDERS = {
    "patch first": [PATCH, IMPORT],
    "import first": [IMPORT, PATCH],
    "preloaded worker": [IMPORT, "model.invoke('Warm')", FORK, PATCH],
}
WORK = """
import gevent
image = {"type": "image", "base64": sys.stdin.read(), "mime_type": "image/bmp"}
store = SpendStore(f"sqlite:///{sys.argv[3]}")

def ask(number):
    with track_spend(limit=5, store=store, name="team"):
        return model.invoke([("user", [image, {"type": "text", "text": str(number)}])]).text

def stall():
    try:
        model.invoke("Stall", timeout=0.5)
    except errors.RequestTimeoutError:
        return "timed out"

jobs = [gevent.spawn(stall), *(gevent.spawn(ask, number) for number in range(8))]
jobs.append(gevent.spawn(lambda: "".join(chunk.text for chunk in model.stream("streamed"))))
jobs.append(gevent.spawn(lambda: model.invoke("Go", base_url=sys.argv[2]).text))
print(json.dumps([job.get() for job in jobs]))
"""


def respond(request):
    return Stall("Late", seconds=60) if echo(request) == "Stall" else echo(request)


@pytest.mark.parametrize("order", ORDERS)
def test_calls_run_in_greenlets(order, serve, tmp_path):
    authority, certificate = trustme.CA(), tmp_path / "server.pem"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    script = "\n".join(["import json, os, sys", *ORDERS[order], WORK])
    with serve_frames(replay, certificate) as tls_url:
        places = serve(respond).server.base_url, f"{tls_url}/text/30", tmp_path / "spend.db"
        done = subprocess.run(
            [sys.executable, "-c", script, *map(str, places)],
            input=b64(picture(kind="BMP")),
            env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["timed out", *"01234567", "streamed", expected_text(30)]
