"""Where our client's CPU goes, by the package that spends it."""

import cProfile
import pstats
import time
from collections import Counter

GROUPS = {
    "langchain_deepseek_messages": "This package",
    "langchain_core": "LangChain and pydantic",
    "pydantic": "LangChain and pydantic",
    "httpx": "The HTTP library",
    "httpcore": "The HTTP library",
    "h11": "The HTTP library",
    "anyio": "The HTTP library",
    "aiohttp": "The HTTP library",
    "asyncio": "asyncio and sockets",
    "selectors.py": "asyncio and sockets",
    "socket.py": "asyncio and sockets",
}
COLUMNS = [*dict.fromkeys(GROUPS.values()), "The rest"]


def _group(path):
    return next((GROUPS[part] for part in reversed(path.split("/")) if part in GROUPS), "The rest")


def shares(work):
    """Profile this thread. A built-in function is billed to its caller."""
    with cProfile.Profile(time.thread_time, builtins=False) as profiler:
        work()
    seconds = Counter()
    for (path, _, _), (_, _, own_seconds, _, _) in pstats.Stats(profiler).stats.items():
        seconds[_group(path)] += own_seconds
    return {group: seconds[group] / seconds.total() for group in COLUMNS}
