"""Small applications to put at either end of a connection."""

import contextlib
import fcntl
import hashlib
import random
import socket
import struct
import sys
import termios
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from lab.waiting import WAIT_TIMEOUT

T = TypeVar("T")

Address = tuple[str, int]

CHUNK_BYTES = 256 * 1024


class Channel(Protocol):
    """What a socket and an HBONE stream have in common."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...
    def close(self) -> None: ...


def authority(address: Address) -> str:
    """`ip:port`, `[ipv6]:port` or `hostname:port`."""
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_authority(text: str) -> Address:
    host, _, port = text.rpartition(":")
    return host.strip("[]"), int(port)


def peer_address(connection: socket.socket) -> Address:
    """The far end's address, with an IPv4-mapped one unwrapped."""
    host, port = connection.getpeername()[:2]
    return host.removeprefix("::ffff:"), port


def in_background(action: Callable[[], T]) -> "Future[T]":
    """Runs `action` on a thread that cannot keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def read_exactly(channel: Channel, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := channel.recv(min(size - len(data), CHUNK_BYTES))):
            raise EOFError(f"the stream ended after {len(data)} of {size} bytes")
        data += chunk
    return bytes(data)


def read_to_end(channel: Channel) -> bytes:
    """Everything up to a clean end of stream. A reset raises ConnectionResetError."""
    return b"".join(iter(lambda: channel.recv(CHUNK_BYTES), b""))


def round_trip(channel: Channel, message: bytes = b"ping") -> bool:
    """Whether `message` comes back from an echo server, as opposed to an end or a reset."""
    try:
        channel.sendall(message)
        return read_exactly(channel, len(message)) == message
    except (ConnectionError, EOFError):
        return False


def abort(connection: socket.socket) -> None:
    """Closes with a TCP reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def unacknowledged(connection: socket.socket) -> int:
    """How many of the bytes that were written the peer's kernel does not have yet."""
    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def unread(connection: socket.socket) -> int:
    """How many bytes wait to be read."""
    return int.from_bytes(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)), sys.byteorder)


def send_checksummed(channel: Channel, size: int, seed: int = 0) -> str:
    """Sends `size` bytes in which no two chunks are alike, half-closes, and returns the digest."""
    noise = random.Random(seed).randbytes(CHUNK_BYTES)
    digest = hashlib.sha1(usedforsecurity=False)
    for offset in range(0, size, CHUNK_BYTES):
        chunk = (offset.to_bytes(8, "little") + noise[8:])[: size - offset]
        digest.update(chunk)
        channel.sendall(chunk)
    channel.shutdown(socket.SHUT_WR)
    return digest.hexdigest()


def receive_checksummed(channel: Channel) -> str:
    """Reads to a clean end of stream and returns the digest, as send_checksummed does."""
    digest = hashlib.sha1(usedforsecurity=False)
    while chunk := channel.recv(CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def copy(source: Channel, sink: Channel) -> None:
    """Moves bytes until `source` ends, then half-closes `sink`."""
    while chunk := source.recv(CHUNK_BYTES):
        sink.sendall(chunk)
    sink.shutdown(socket.SHUT_WR)


def echo(channel: Channel) -> None:
    copy(channel, channel)


def greeter(greeting: str) -> Callable[[Channel], None]:
    """A server that speaks first and then closes: it tells a client which endpoint it reached."""
    return lambda channel: channel.sendall(greeting.encode())


class Server:
    """Runs `handler` on a thread of its own for each connection, and then closes it."""

    def __init__(self, listener: socket.socket, handler: Callable[[socket.socket], object]) -> None:
        self.peers: list[Address] = []  # Of every connection accepted so far, in order.
        self._listener = listener
        self._handler = handler
        self._open: set[socket.socket] = set()
        listener.settimeout(None)
        self._accepting = in_background(self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # How close() ends this loop.
            while True:
                connection, (host, port, *_) = self._listener.accept()
                self.peers.append((host.removeprefix("::ffff:"), port))
                self._open.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        # Scenarios break connections on purpose, and check the outcome at the client.
        with connection, contextlib.suppress(OSError, EOFError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._handler(connection)
        self._open.discard(connection)

    def close(self) -> None:
        """Stops listening and ends the open connections."""
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
            self._accepting.result(WAIT_TIMEOUT)
        for connection in self._open.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
