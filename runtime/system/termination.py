"""Let clean-up code run when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(BaseException):
    """Unwinds the stack, as KeyboardInterrupt does."""


@contextmanager
def cleaning_up_when_terminated() -> Iterator[None]:
    """Run the block's `finally` clauses before a signal ends the process.

    A program's own handlers are left alone, and only the main thread can set one.
    """
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second signal must not cut the clean-up short
            raise _Terminated

    on_main_thread = threading.current_thread() is threading.main_thread()
    handled = [s for s in _SIGNALS if on_main_thread and signal.getsignal(s) == signal.SIG_DFL]
    try:
        for number in handled:
            signal.signal(number, unwind)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            # A container's first process ignores signals that it has no handler for.
            raise SystemExit(128 + received[0])
