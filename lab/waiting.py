"""Bounded waits, and the lab's one error type."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds. Long enough for a sanitizer build on a busy machine; only a failure waits it out.
WAIT_TIMEOUT = 30.0

# Polls slow down as a wait goes on, so that waiting leaves the CPU to whoever is being waited for.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS, _POLL_GROWTH = 0.005, 0.1, 1.3


class LabError(Exception):
    """The lab could not do what it was asked, or the proxy misbehaved."""


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = WAIT_TIMEOUT) -> T:
    """Returns the first truthy value of `probe`: for state that raises no event of its own."""
    deadline = time.monotonic() + timeout
    pause = _FIRST_POLL_SECONDS
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * _POLL_GROWTH, _LAST_POLL_SECONDS)
    return value
