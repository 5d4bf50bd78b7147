"""Ctrl-C from a real timer. Where each one landed is noted, so that a failure can be replayed without the timer."""

import dis
import gc
import signal
import sys
import time

import pytest

landings = []  # of the test in hand
replayed = []  # those of its last failure that are still to come
_BACKSTOP = 2  # seconds, in case a replay never comes by the place


class Interrupt(KeyboardInterrupt):
    pass


def _callers(frame):
    """Return the lines that led to a frame, back to `interrupted`."""
    lines = []
    while (frame := frame.f_back) and frame.f_code is not interrupted.__code__:
        lines.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
    return lines


def _landing(frame):
    """A handler runs after an instruction. Python 3.11 may join that with the call which follows it."""
    later = (each for each in dis.get_instructions(frame.f_code) if each.offset >= frame.f_lasti)
    done = next(each.offset for each in later if each.opname != "PRECALL")
    return {"function": frame.f_code.co_qualname, "line": frame.f_lineno, "after": done, "callers": _callers(frame)}


def _tracer(landing):
    def on_call(frame, *_):
        if (frame.f_code.co_qualname, _callers(frame)) != (landing["function"], landing["callers"]):
            return None
        frame.f_trace_opcodes, last = True, None

        def on_step(frame, event, _):
            nonlocal last
            if event == "opcode":
                if last == landing["after"] or (last is None and frame.f_lasti > landing["after"]):
                    raise Interrupt
                last = frame.f_lasti
            return on_step

        return on_step

    return on_call


def interrupted(work, after):
    """Run `work`, with a signal that raises like Ctrl-C `after` seconds in. Return how long it then took to stop."""

    def handler(_, frame):
        landings.append(_landing(frame))
        raise Interrupt

    previous, start, tracer = signal.signal(signal.SIGALRM, handler), time.monotonic(), sys.gettrace()
    gc.disable()  # Hypothesis has a callback for it, in which the exception would be lost
    try:
        with pytest.raises(Interrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, _BACKSTOP if replayed else after)
            sys.settrace(_tracer(replayed.pop(0)) if replayed else tracer)
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.settrace(tracer)
        signal.signal(signal.SIGALRM, previous)
        gc.enable()
    return time.monotonic() - start - after
