"""Long-lived connections whose every byte is checked, for scenarios that replace a proxy."""

import contextlib
import functools
import itertools
import random
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

from lab import WAIT_TIMEOUT, apps

# A prime, so that no run of lost or repeated buffers is likely to add up to it.
_PERIOD_BYTES = 1_000_003
_NOISE = memoryview(random.Random(0).randbytes(_PERIOD_BYTES) * 2)
_STARTS = (number * 7919 for number in itertools.count())

# Around the sizes of a frame and a record, and beyond a first stream window.
_WRITE_SIZES = (1, 700, 16_375, 16_384, 40_000, 150_000)
_STREAM_PAUSE_SECONDS = 0.01
_DIAL_PAUSE_SECONDS = 0.02
# Slow rounds are spaced further, to leave a small machine's processors to the handover.
_REST_PER_WORK, _LONGEST_REST_SECONDS = 4, 0.5
# How long writers must make no progress to count as blocked. Under load that may be said too soon,
# which makes a scenario gentler but never fails it.
_BLOCKED_MILLISECONDS = 100
_MOST_BUFFERED_BYTES = 64 << 20

STATES = ("idle", "streaming", "blocked", "client_ended", "server_ended", "end_queued")


class Direction:
    """One half of a connection. What it carries depends on its position and on no other's."""

    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.sender, self.receiver = sender, receiver
        self.sent = self.received = 0
        self.ended = False
        self._start = next(_STARTS)

    def send(self, size: int) -> int:
        """Sends as much of `size` bytes as the socket takes at once."""
        try:
            taken = self.sender.send(self._bytes_at(self.sent, size), socket.MSG_DONTWAIT)
        except BlockingIOError:
            return 0
        self.sent += taken
        return taken

    def receive(self, flags: int = 0) -> int:
        data = self.receiver.recv(apps.CHUNK_BYTES, flags)
        assert data == bytes(self._bytes_at(self.received, len(data))), "wrong bytes"
        self.received += len(data)
        assert self.received <= self.sent, "bytes that were never sent"
        assert data or (self.ended and self.received == self.sent), "a false end of stream"
        return len(data)

    def catch_up(self) -> None:
        while self.received < self.sent:
            self.receive()

    def end(self) -> None:
        if not self.ended:
            self.sender.shutdown(socket.SHUT_WR)
        self.ended = True

    def finish(self) -> None:
        self.end()
        while self.receive():
            pass

    def _bytes_at(self, position: int, size: int) -> memoryview:
        start = (self._start + position) % _PERIOD_BYTES
        return _NOISE[start : start + size]


class Flow:
    """Both ends of a connection that is kept in one of STATES."""

    def __init__(self, name: str, ends: tuple[socket.socket, socket.socket], state: str) -> None:
        self.name, self.state = f"{name}, {state}", state
        self.near, self.far = ends
        self.address: apps.Address = self.near.getsockname()[:2]
        for end in ends:
            _bound_by_the_kernel(end)
        self.up, self.down = Direction(*ends), Direction(*reversed(ends))
        self.check()
        if state == "client_ended":
            self.up.finish()
        elif state == "server_ended":
            self.down.finish()

    @property
    def open_directions(self) -> list[Direction]:
        return [each for each in (self.up, self.down) if not each.ended]

    def check(self) -> None:
        """All that was sent arrives, and so do a few more bytes, in each open direction."""
        with self.named():
            for direction in self.open_directions:
                direction.catch_up()
                assert direction.send(100)
                direction.catch_up()

    def finish(self) -> None:
        """Each direction delivers all that is left, and then a clean end."""
        self.check()
        with self.named(), self.near, self.far:
            self.up.finish()
            self.down.finish()

    def expect_reset(self) -> None:
        """Each open direction delivers nothing wrong, and then a reset."""
        with self.named(), self.near, self.far:
            for direction in self.open_directions:
                with contextlib.suppress(ConnectionResetError):
                    while True:
                        direction.receive()

    @contextlib.contextmanager
    def named(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            counts = [(each.sent, each.received) for each in (self.up, self.down)]
            error.add_note(f"on {self.name}, from {self.address}; sent and received: {counts}")
            raise


def _bound_by_the_kernel(end: socket.socket) -> None:
    """With a timeout of Python's, even MSG_DONTWAIT would wait."""
    end.settimeout(None)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(WAIT_TIMEOUT), 0))


def block(flows: Sequence[Flow]) -> None:
    """Fills every buffer on the way of those flows whose state calls for it."""
    blocked = [each for flow in flows if flow.state == "blocked" for each in flow.open_directions]
    ending = [flow.up for flow in flows if flow.state == "end_queued" and not flow.up.ended]
    by_descriptor = {direction.sender.fileno(): direction for direction in blocked + ending}
    writable = select.poll()
    for descriptor in by_descriptor:
        writable.register(descriptor, select.POLLOUT)
    while by_descriptor and (ready := writable.poll(_BLOCKED_MILLISECONDS)):
        for descriptor, _ in ready:
            direction = by_descriptor[descriptor]
            direction.send(apps.CHUNK_BYTES)
            assert direction.sent - direction.received < _MOST_BUFFERED_BYTES, "nothing pushes back"
    for direction in ending:
        direction.end()


def check(flows: Sequence[Flow]) -> None:
    for flow in flows:
        flow.check()


def finish(flows: Sequence[Flow]) -> None:
    for flow in flows:
        flow.finish()


class Repeating:
    """Does each action again and again, on a thread of its own. Any failure fails the block."""

    def __init__(self, actions: Mapping[str, Callable[[], object]], pause: float) -> None:
        self._actions, self._pause = actions, pause
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._threads = [
            apps.in_background(functools.partial(self._repeat, name)) for name in self._actions
        ]
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stopping.set()
        if error is None:
            for thread in self._threads:
                thread.result(2 * WAIT_TIMEOUT)

    def _repeat(self, name: str) -> None:
        try:
            while True:
                began = time.monotonic()
                assert self._actions[name]()
                rest = min(_REST_PER_WORK * (time.monotonic() - began), _LONGEST_REST_SECONDS)
                if self._stopping.wait(max(self._pause, rest)):
                    return
        except Exception as error:
            error.add_note(f"in the background: {name}")
            raise


def dialling(actions: Mapping[str, Callable[[], object]]) -> Repeating:
    """Runs up to 50 rounds a second of each action, which must return true."""
    return Repeating(actions, _DIAL_PAUSE_SECONDS)


@contextlib.contextmanager
def under_way(flows: Sequence[Flow]) -> Iterator[None]:
    """Keeps the flows in their states for the length of the block, and then checks each."""
    moving = [flow for flow in flows if flow.state not in ("idle", "blocked", "end_queued")]
    sizes = random.Random(0)

    def stream() -> bool:
        for flow in moving:
            with flow.named():
                for direction in flow.open_directions:
                    with contextlib.suppress(BlockingIOError):
                        direction.receive(socket.MSG_DONTWAIT)
                    if direction.sent - direction.received < max(_WRITE_SIZES):
                        direction.send(sizes.choice(_WRITE_SIZES))
        return True

    block(flows)
    with Repeating({"streaming": stream}, _STREAM_PAUSE_SECONDS):
        yield
    check(flows)
