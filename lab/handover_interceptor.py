"""Relays a handover between two proxies, and can hold, change or drop any of their messages."""

import contextlib
import os
import select
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from lab import protos
from lab.apps import Address
from lab.cluster import Node
from lab.proxy import Proxy
from lab.waiting import WAIT_TIMEOUT, LabError

PREDECESSOR, SUCCESSOR = "predecessor", "successor"
MESSAGE = "culvert.handover.wire.Message"

_MAX_PACKET_BYTES = 1 << 20
_MAX_DESCRIPTORS = 253  # The kernel's limit for one packet.
_LAST, _MORE = b"\0", b"\1"


def channel() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    made.settimeout(WAIT_TIMEOUT)
    return made


def packet(**fields: object) -> bytes:
    """A whole message, such as `packet(hello={"versions": [1]})`."""
    return _LAST + protos.encode(MESSAGE, **fields)


@dataclass
class Intercepted:
    """One message on its way. Change `message` to change what arrives."""

    sender: str
    message: Any
    descriptors: list[list[int]] = field(default_factory=list)  # By packet.

    @classmethod
    def read(cls, sender: str, source: socket.socket) -> Self | None:
        """Returns None if the channel ends first."""
        item, payload = cls(sender, protos.message(MESSAGE)()), b""
        with contextlib.suppress(ConnectionError):
            while (got := socket.recv_fds(source, _MAX_PACKET_BYTES, _MAX_DESCRIPTORS))[0]:
                item.descriptors.append(got[1])
                payload += got[0][1:]
                if got[0].startswith(_LAST):
                    item.message.ParseFromString(payload)
                    return item
        item.close()
        return None

    @property
    def kind(self) -> str:
        return str(self.message.WhichOneof("kind"))

    def ends(self, group: Any) -> set[tuple[Address, Address]]:
        """The local and remote address of each application socket in a connection group."""
        descriptors = [each for packet in self.descriptors for each in packet]
        channels = [side.channel for c in group.connections for side in (c.client, c.server)]
        found = set()
        for index in (c.socket.descriptor_index for c in channels if c.HasField("socket")):
            with socket.socket(fileno=os.dup(descriptors[index])) as copy:
                found.add((unmapped(copy.getsockname()), unmapped(copy.getpeername())))
        return found

    def write(self, sink: socket.socket) -> None:
        """Sends the message in as many packets as it came in."""
        payload, count = self.message.SerializeToString(), len(self.descriptors)
        size = -(-len(payload) // count)
        for number, descriptors in enumerate(self.descriptors):
            flag = _MORE if number + 1 < count else _LAST
            socket.send_fds(sink, [flag, payload[number * size :][:size]], descriptors)

    def close(self) -> None:
        while self.descriptors:
            for descriptor in self.descriptors.pop():
                os.close(descriptor)


def unmapped(address: tuple[Any, ...]) -> Address:
    """What getsockname or getpeername gave, with an IPv4-mapped address unwrapped."""
    return address[0].removeprefix("::ffff:"), address[1]


class HandoverInterceptor:
    """Within a `with` block it takes the place of the successor's socket. Whoever connects there
    reaches the successor only as `messages` is iterated."""

    def __init__(self, node: Node, successor: Proxy) -> None:
        self._path = node.directory / successor.wait_for(successor.handover_socket, "its socket")
        self._hidden = node.directory / "hidden"
        self._ends: dict[str, socket.socket] = {}
        self._held: Intercepted | None = None

    def __enter__(self) -> Self:
        self._path.rename(self._hidden)
        self._listener = channel()
        self._listener.bind(str(self._path))
        self._path.chmod(0o600)
        self._listener.listen()
        return self

    def __exit__(self, *_: object) -> None:
        """Drops the message that is being held, if any, and hangs up on both."""
        self._hidden.replace(self._path)
        self._listener.close()
        self.hang_up()

    def messages(self) -> Iterator[Intercepted]:
        """Yields each message, over as many connections as the predecessor makes. A message is
        delivered when the next is asked for."""
        while True:
            self.deliver()
            if not self._ends:
                self._ends = {PREDECESSOR: self._listener.accept()[0], SUCCESSOR: channel()}
                self._ends[PREDECESSOR].settimeout(WAIT_TIMEOUT)
                self._ends[SUCCESSOR].connect(str(self._hidden))
            sender = self._next_sender()
            self._held = Intercepted.read(sender, self._ends[sender])
            if self._held:
                yield self._held
            else:
                self.hang_up()

    def until(self, kind: str, sender: str | None = None) -> Intercepted:
        """Delivers everything before the next such message, and holds that."""
        return next(x for x in self.messages() if x.kind == kind and sender in (None, x.sender))

    def deliver(self) -> None:
        """Sends the message that is being held, if any, unless its receiver has gone."""
        if item := self._held:
            with contextlib.closing(item), contextlib.suppress(ConnectionError):
                item.write(self._ends[SUCCESSOR if item.sender == PREDECESSOR else PREDECESSOR])
        self._held = None

    def hang_up(self) -> None:
        if self._held:
            self._held.close()
        for end in self._ends.values():
            end.close()
        self._held, self._ends = None, {}

    def _next_sender(self) -> str:
        readable = select.poll()
        for end in self._ends.values():
            readable.register(end, select.POLLIN)
        if not (ready := dict(readable.poll(WAIT_TIMEOUT * 1000))):
            raise LabError("both proxies have fallen silent in the middle of a handover")
        return next(name for name, end in self._ends.items() if end.fileno() in ready)
