"""Plays each call's faults, and then its answer."""

import asyncio
import json
import random
import socket
import struct
from collections import Counter
from functools import cache

from ..frames import sse_frames
from ..loopback import END_OF_BODY, chunk, head
from .plan import BEFORE_CONTENT, STALLS, TOKENS, plan_for

ERROR = b'{"type":"error","error":{"type":"api_error","message":"Scripted failure"}}'
# Calls that time out while a wave is held look like an outage, so the client holds back the rest.
MAX_HOLD_SECONDS = 10

_attempts = Counter()


async def respond(path, body, writer):
    """Answer `/SEED/AT_ONCE/...`, whose one message is the call's number."""
    seed, at_once = map(int, path.split("/")[1:3])
    plan = plan_for(seed, int(json.loads(body)["messages"][0]["content"][0]["text"]))
    attempt = _attempts[plan.number]
    _attempts[plan.number] += 1
    fault = plan.faults[attempt] if attempt < len(plan.faults) else None
    if fault not in BEFORE_CONTENT:
        writer.write(head())  # at once, as DeepSeek does, so that the client sends the whole wave
    await _wave(seed, at_once, plan.number // at_once).gather(plan.number)
    frames = [frame.replace(b"cat", plan.mark.encode()) for frame in _frames(plan.kind)]
    await _play(fault, frames, random.Random(f"{seed}/{plan.number}/{attempt}"), writer)


class _Wave:
    """Holds a wave's calls until all are here, apart from those that may be cancelled first."""

    def __init__(self, seed, at_once, index):
        numbers = range(index * at_once, (index + 1) * at_once)
        self._missing = {number for number in numbers if plan_for(seed, number).leaves is None}
        self._complete = asyncio.Event()
        asyncio.get_running_loop().call_later(MAX_HOLD_SECONDS, self._complete.set)

    async def gather(self, number):
        self._missing.discard(number)
        if not self._missing:
            self._complete.set()
        await self._complete.wait()


_wave = cache(_Wave)


@cache
def _frames(kind):
    return list(sse_frames(kind, TOKENS, messages=True))


async def _play(fault, frames, dice, writer):
    whole = b"".join(frames)
    if fault in ("429", "503"):
        status = head(int(fault), "application/json", "retry-after: 0\r\n")
        writer.write(status + chunk(ERROR) + END_OF_BODY)
    elif fault == "hang up":
        writer.close()
    elif fault == "error event":
        before = b"".join(frames[: dice.randrange(len(frames))])
        await _send(before + b"event: error\ndata: " + ERROR + b"\n\n", dice, writer)
        writer.write(END_OF_BODY)
    elif fault in STALLS:
        await _send(b"".join(frames[: dice.randrange(len(frames))]), dice, writer)
        await _stall(writer, b": keep-alive\n\n" if fault == "keep-alives" else b"")
    else:
        await _send(whole[: dice.randrange(len(whole))] if fault else whole, dice, writer)
        _end(fault, writer)


async def _send(data, dice, writer):
    """Send the data in pieces that ignore the bounds of events."""
    while data:
        size = dice.randint(1, 1500)
        writer.write(chunk(data[:size]))
        data = data[size:]
        await writer.drain()
        await asyncio.sleep(dice.random() / 100)


async def _stall(writer, beat):
    """Never finish, so that a client with no deadline of its own hangs the soak."""
    while not writer.is_closing():
        writer.write(chunk(beat) if beat else b"")
        await asyncio.sleep(0.1)


def _end(fault, writer):
    if fault == "reset":
        no_lingering = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, no_lingering
        )
        writer.transport.abort()
    elif fault == "cut":
        writer.close()
    else:
        writer.write(END_OF_BODY)
