import signal

from tests import interrupts
from tests.flat.support import posix_only


@posix_only
def test_a_replayed_interrupt_lands_where_the_signal_did():
    done = []

    def work(is_signalled):
        done.append("before")
        signal.raise_signal(signal.SIGALRM if is_signalled else signal.SIGCHLD)  # the second is ignored
        done.append("after")

    def run(is_signalled):
        interrupts.interrupted(lambda: work(is_signalled), 60)

    run(True)
    interrupts.replayed.append(interrupts.landings[-1])
    run(False)
    assert done == ["before", "before"]
    assert len(interrupts.landings) == 1
