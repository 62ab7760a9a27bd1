import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_ENDPOINT_VARIABLES = (
    "DEEPSEEK_API_BASE",
    "DEEPSEEK_API_KEY",
    "DEEPSEEK_MESSAGES_BASE_URL",
    "LANGSMITH_GATEWAY",
)


@pytest.fixture(autouse=True)
def _no_real_endpoint(request, monkeypatch):
    """Only tests that are marked as live may see a real key."""
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    if not request.node.get_closest_marker("live"):
        for name in _ENDPOINT_VARIABLES:
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def clock(monkeypatch):
    """Let time pass at once. For tests with one thread and no socket."""
    from tests.clock import Clock  # which imports the package, so not before coverage starts

    yield (clock := Clock(monkeypatch))
    clock.advance(1)  # so that no queue is left waiting for one of this clock's timers


@pytest.fixture(params=["invoke", "ainvoke"])
def invoke(request):
    from tests.support import ROUTES

    return ROUTES[request.param]


@pytest.fixture
def pauses(monkeypatch):
    """Record the waits between retries, and skip them."""
    seconds = []
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since the tests on sockets mostly wait."""
    return (yield) + 1


def pytest_collection_finish():
    """Spare the collector the many objects that importing the peers leaves."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    no_key = pytest.mark.skipif(
        not os.environ.get("DEEPSEEK_API_KEY"), reason="DEEPSEEK_API_KEY is not set"
    )
    loopback_only = pytest.mark.allow_hosts(["127.0.0.1"])
    # Set here and not in pyproject.toml, which would import the package before coverage starts.
    strict = pytest.mark.filterwarnings("error::langchain_deepseek_messages.DeepSeekWarning")
    for item in items:
        item.add_marker(strict, append=False)
        item.add_marker(no_key if item.get_closest_marker("live") else loopback_only)
