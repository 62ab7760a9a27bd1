"""The timers that end a blocking call at its time-out."""

import sys
import threading

import pytest

from langchain_deepseek_messages._flow import timers
from langchain_deepseek_messages._flow.timers import Scheduler, Timer


@pytest.fixture
def own_scheduler(monkeypatch):
    monkeypatch.setattr(timers, "scheduler", Scheduler())


def fires():
    fired = threading.Event()
    Timer(0, fired.set)
    return fired.wait(30)


def test_timers_fire_in_order_unless_cancelled(clock):
    fired = []
    made = {seconds: Timer(seconds, lambda s=seconds: fired.append(s)) for seconds in (3, 1, 2, 9)}
    assert made[2].cancel()
    clock.advance(5)
    assert (fired, made[1].cancel(), made[9].cancel()) == ([1, 3], False, True)


def test_an_action_that_raises_stops_no_other(own_scheduler):
    Timer(0, lambda: 1 / 0)
    assert fires()


def test_a_thread_that_fails_to_start_is_asked_for_again(own_scheduler, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    earlier = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        Timer(0, earlier.set)
    assert fires()
    assert earlier.wait(30)


@pytest.mark.parametrize("line", range(14))
def test_an_interrupt_at_any_line_leaves_the_timers_working(line, own_scheduler):
    lines = iter(range(line, -1, -1))

    def interrupt(frame, event, argument):
        if event == "line" and frame.f_code.co_filename == timers.__file__ and not next(lines):
            raise KeyboardInterrupt
        return interrupt

    def set_timers():
        for _ in range(5):
            Timer(600, print).cancel()

    tracer = sys.gettrace()
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            set_timers()
    finally:
        sys.settrace(tracer)
    assert fires()
    timers.scheduler.pending.clear()
