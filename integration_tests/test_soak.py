import subprocess
import sys


def test_a_short_soak(pytestconfig):
    command = [sys.executable, "-m", "benchmarks.soak", "--calls", "300", "--at-once", "100"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300)
    assert "300 calls ended rightly" in printed
    assert all(ending in printed for ending in ("answered", "cancelled", "TIMEOUT", "CLOSED"))
