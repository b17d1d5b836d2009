"""Readers and writers that put a connection under pressure."""

import collections
import itertools
import select
import socket

from lab import WAIT_TIMEOUT, apps

DEFAULT_STREAM_WINDOW = 4 << 20

# How long a socket must stay unwritable to count as blocked. Under load that may be said too soon,
# which makes a scenario gentler but never fails it.
_BLOCKED_MILLISECONDS = 200
_MOST_BUFFERED_BYTES = 64 << 20


class SlowReader:
    """A socket that is read in small, odd sizes, so that everything before it stays full."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
        self._connection = connection
        self._sizes = itertools.cycle((1, 509, 4099, 16411))

    def recv(self, size: int) -> bytes:
        return self._connection.recv(min(size, next(self._sizes)))

    def sendall(self, data: bytes) -> None:
        self._connection.sendall(data)

    def shutdown(self, how: int) -> None:
        self._connection.shutdown(how)

    def close(self) -> None:
        self._connection.close()


def arrives_whole(sender: apps.Channel, receiver: apps.Channel, size: int, seed: int = 0) -> bool:
    """Whether `size` bytes, and then a clean end, reach `receiver` unchanged."""
    sent = apps.in_background(lambda: apps.send_checksummed(sender, size, seed))
    return apps.receive_checksummed(receiver) == sent.result(WAIT_TIMEOUT)


def fill(*writers: socket.socket) -> collections.Counter[socket.socket]:
    """Writes to each socket until all are blocked. Returns how many bytes each took."""
    by_descriptor = {writer.fileno(): writer for writer in writers}
    writable = select.poll()
    for descriptor in by_descriptor:
        writable.register(descriptor, select.POLLOUT)
    written: collections.Counter[socket.socket] = collections.Counter()
    chunk = bytes(apps.CHUNK_BYTES)
    while ready := writable.poll(_BLOCKED_MILLISECONDS):
        for descriptor, _ in ready:
            writer = by_descriptor[descriptor]
            written[writer] += writer.send(chunk)
            assert written[writer] < _MOST_BUFFERED_BYTES, "nothing pushes back"
    return written
