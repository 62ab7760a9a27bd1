"""Starts each server on loopback with its telemetry off, and stops it again."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from integration_tests.support import capable
from langchain_deepseek_messages.testing import Emulator, Stall

INSTALLED = Path(os.environ.get("SERVERS", ".venv-servers")).resolve()
MODEL_FILE = INSTALLED / "smol.gguf"
CONTEXT = 2048
STARTUP_SECONDS = 240
LITELLM_OFFLINE = {
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}


@dataclass(frozen=True)
class Host:
    name: str
    url: str
    model: str
    settings: dict
    key: str = "any"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, health_url, folder, environment=None):
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"HOME": str(folder)} | (environment or {}),
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that its own children can be stopped with it
        )
    try:
        _wait_until_healthy(process, health_url, log)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_healthy(process, url, log):
    deadline = time.monotonic() + STARTUP_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.5)
    raise RuntimeError(f"The server did not start:\n{log.read_text()[-2000:]}")


SMALL_MODEL = {"tool_mode": "prompt", "thinking": False, "temperature": 0, "max_tokens": 60}


@contextmanager
def llama_server(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [INSTALLED / "llama/bin/llama-server", "--model", MODEL_FILE, "--ctx-size", CONTEXT]
    command += ["--host", "127.0.0.1", "--port", port, "--parallel", 1, "--offline", "--no-ui"]
    with running(command, f"{url}/health", folder):
        yield Host("llama-server", url, MODEL_FILE.name, SMALL_MODEL)


def ollama(folder):
    return _ollama(folder, f"FROM {MODEL_FILE}\n", SMALL_MODEL, CONTEXT)


def thinking_ollama(folder):
    """SmolLM3, under a chat template that shows it its past thinking and tool calls."""
    template = Path(__file__).with_name("smollm3.template").read_text()
    modelfile = f'FROM {INSTALLED / "thinker.gguf"}\nTEMPLATE """{template}"""\n'
    modelfile += "PARAMETER repeat_penalty 1\n"  # the default penalty distorts JSON
    if threads := os.environ.get("THREADS"):  # they spin, so each needs a core to itself
        modelfile += f"PARAMETER num_thread {threads}\n"
    # Ollama sends nothing while it reads a prompt, which takes minutes on a small machine.
    settings = {"temperature": 0, "max_tokens": 1024, "timeout": 900}
    return _ollama(folder, modelfile, settings, 2 * CONTEXT)


@contextmanager
def _ollama(folder, modelfile, settings, context):
    address, program = f"127.0.0.1:{free_port()}", INSTALLED / "ollama/bin/ollama"
    environment = {
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context),
    }
    (folder / "Modelfile").write_text(modelfile)
    with running([program, "serve"], f"http://{address}/api/version", folder, environment):
        create = [program, "create", "smol", "--file", folder / "Modelfile"]
        subprocess.run(
            create,
            env=os.environ | environment | {"HOME": str(folder)},
            check=True,
            capture_output=True,
        )
        yield Host("ollama", f"http://{address}", "smol", settings)


def _at_a_pace(request):
    """Pause inside the answer, since tokens that arrive together make one chunk."""
    return Stall(capable(request), seconds=0.3, after=-5, keep_alive=False)


@contextmanager
def litellm(folder):
    """LiteLLM's `anthropic/` route, in front of the emulator."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with Emulator(_at_a_pace, context_window=CONTEXT).serve() as upstream:
        route = {
            "model": "anthropic/deepseek-flash",
            "api_base": upstream.base_url,
            "api_key": "any",
        }
        config = {"model_list": [{"model_name": "deepseek-flash", "litellm_params": route}]}
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [INSTALLED / "litellm/bin/litellm", "--config", folder / "config.yaml"]
        command += ["--host", "127.0.0.1", "--port", port]
        key = f"sk-{secrets.token_hex(32)}"  # it will not start without one
        environment = LITELLM_OFFLINE | {"LITELLM_MASTER_KEY": key}
        with running(command, f"{url}/health/liveliness", folder, environment):
            yield Host("litellm", url, "deepseek-flash", {"max_tokens": 60}, key)
