"""Traffic that goes on while a scenario does something to the proxies."""

import threading
from typing import Self

from common import echoes

from lab import Host, apps
from lab.apps import Address
from lab.waiting import WAIT_TIMEOUT

# Seconds. Spaces the rounds, to leave the processor to the proxies.
_PAUSE = 0.1

# An idle tunnel is dropped at once, so that a new connection needs a new handshake.
FRESH_TUNNELS = {"POOL_UNUSED_RELEASE_TIMEOUT": "1ms", "POOL_MAX_STREAMS_PER_CONNECTION": "1"}


class Traffic:
    """Uses one held connection and one new one, again and again. Any failure fails the block."""

    def __init__(self, client: Host, echo: Address) -> None:
        self._client, self._echo = client, echo
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._held = self._client.connect(self._echo)
        self._round()
        self._running = apps.in_background(self._run)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stopping.set()
        if error is None:
            self._running.result(WAIT_TIMEOUT)
            self._round()

    def _run(self) -> None:
        while not self._stopping.wait(_PAUSE):
            self._round()

    def _round(self) -> None:
        assert apps.round_trip(self._held), "the held connection failed"
        assert echoes(self._client, self._echo), "a new connection failed"
