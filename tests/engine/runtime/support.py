"""Helpers for the tests of the runtime."""

import os
import sys

from adaptive_index.engine import runtime
from tests.interrupts import Interrupt

# All of the runtime, and the standard library's threads.
RUNTIME_FILES = (*(name for name in os.listdir(runtime.__path__[0]) if name.endswith(".py")), "threading.py")


def interrupted_somewhere_new(work, seen, files=RUNTIME_FILES):
    """Run `work`, raising like Ctrl-C at the first place that is not yet `seen`. Return whether there was one.

    Ctrl-C can land at the start of a Python function and at the end of a call into C. A place is such a point in one of
    the files, with the chain of calls that led to it, so each round of a loop is the same place.
    """

    def profiler(frame, event, _):
        if event in ("call", "c_return") and os.path.basename(frame.f_code.co_filename) in files:
            place = []
            while frame is not top:
                place.append((id(frame.f_code), frame.f_lasti))
                frame = frame.f_back
            if tuple(place) not in seen:
                seen.add(tuple(place))
                raise Interrupt

    top = sys._getframe()
    try:
        sys.setprofile(profiler)
        work()
    except Interrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def interrupt_at_each_step(work):
    """Interrupt the work at each place in the runtime where Ctrl-C can land, and yield after each time."""
    seen = set()
    while interrupted_somewhere_new(work, seen):
        yield len(seen)
    assert len(seen) > 3


def no_room(*_):
    raise MemoryError


def is_inside(thread, function):
    """Whether a thread is in a function of that name."""
    frame = sys._current_frames().get(thread.ident)
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None
