"""Protects a critical section from Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """A signal that would raise KeyboardInterrupt within the block raises it afterwards."""
    caught: list[int] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only the main thread receives signals
            for number in STOP_SIGNALS:
                if signal.getsignal(number) is signal.default_int_handler:
                    stack.callback(signal.signal, number, signal.default_int_handler)
                    signal.signal(number, lambda number, _: caught.append(number))
        yield
    if caught:
        raise KeyboardInterrupt
