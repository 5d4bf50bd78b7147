"""Lets `faiss.TimeoutGuard` end the engine's searches and builds, as it ends faiss's own. Importing this sets it up."""

from adaptive_index.engine.runtime.interrupts import Interrupted, add_interrupt_check
from adaptive_index.flat import swig


def _check_timeout() -> None:
    # Not `is_interrupted`, which takes a mutex that a fork could leave held.
    try:
        swig.real.InterruptCallback.check()
    except RuntimeError as error:
        raise Interrupted(*error.args) from None


add_interrupt_check(_check_timeout)
