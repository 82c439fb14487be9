"""Polling with a timeout."""

import time

TIMEOUT = 30  # seconds


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.001)
