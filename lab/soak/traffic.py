"""Traffic to an echo server, with every byte checked."""

import random
import socket

from lab import WAIT_TIMEOUT, LabError, apps
from lab.soak.site import Dial

# Around a TLS record, and beyond a stream's first window.
_TRANSFER_BYTES = (0, 1, 100, 4000, 16_384, 16_385, 70_000, 300_000, 1_000_000)
_MAX_MESSAGE_BYTES = 20_000
_ABORTED_SHARE = 0.2


def transfer(connection: socket.socket, size: int, seed: int) -> None:
    """Sends `size` bytes and half-closes. They must all come back, and then a clean end."""
    with connection:
        sent = apps.in_background(lambda: apps.send_checksummed(connection, size, seed))
        if apps.receive_checksummed(connection) != sent.result(WAIT_TIMEOUT):
            raise LabError(f"wrong bytes came back from a transfer of {size}")


def exchange(connection: socket.socket, message: bytes) -> None:
    connection.sendall(message)
    if apps.read_exactly(connection, len(message)) != message:
        raise LabError(f"wrong bytes came back from a message of {len(message)}")


class Caller:
    """Holds one connection on a route from start to end, and makes others beside it."""

    def __init__(self, dial: Dial, dice: random.Random) -> None:
        self.connections = 1
        self.checked_bytes = 0
        self._dial = dial
        self._dice = dice
        self._held = dial()

    def step(self) -> None:
        self._talk(self._held)
        size = self._dice.choice(_TRANSFER_BYTES)
        transfer(self._dial(), size, self._dice.getrandbits(64))
        self.connections += 1
        self.checked_bytes += size
        if self._dice.random() < _ABORTED_SHARE:
            self._talk(aborted := self._dial())
            aborted.sendall(bytes(_MAX_MESSAGE_BYTES))
            apps.abort(aborted)
            self.connections += 1

    def finish(self) -> None:
        transfer(self._held, 0, 0)

    def _talk(self, connection: socket.socket) -> None:
        message = self._dice.randbytes(self._dice.randint(1, _MAX_MESSAGE_BYTES))
        exchange(connection, message)
        self.checked_bytes += len(message)
