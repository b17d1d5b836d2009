"""Records what crosses the bridge, which is the only link between nodes."""

import contextlib
import socket
import struct
import threading
from dataclasses import dataclass
from typing import Self

from lab.apps import Address, in_background
from lab.network import Host
from lab.waiting import WAIT_TIMEOUT, LabError

_ETH_P_ALL, _ETH_P_IP, _ETH_P_IPV6 = 0x0003, 0x0800, 0x86DD
_SOL_PACKET, _PACKET_STATISTICS, _SO_RCVBUFFORCE = 263, 6, 33
_BUFFER_BYTES = 64 << 20
_MAX_PACKET_BYTES = 1 << 17  # Segmentation is offloaded, so packets exceed the MTU.
_SYN, _ACK = 0x02, 0x10


@dataclass(frozen=True)
class Segment:
    source: Address
    destination: Address
    flags: int
    payload: bytes

    @property
    def opens_connection(self) -> bool:
        return self.flags & (_SYN | _ACK) == _SYN


class Capture:
    """`with Capture(lab.outer) as wire:` gathers TCP segments. It raises if it missed any."""

    def __init__(self, outer: Host) -> None:
        self.segments: list[Segment] = []
        self._stopping = threading.Event()
        self._socket = outer.open_socket(
            socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL)
        )
        self._socket.settimeout(0.02)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        with contextlib.suppress(PermissionError):  # A user namespace cannot exceed the limit.
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)

    def __enter__(self) -> Self:
        self._reading = in_background(self._read)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._socket:
            self._reading.result(WAIT_TIMEOUT)
            statistics = self._socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
        if dropped := struct.unpack("II", statistics)[1]:
            raise LabError(f"the capture missed {dropped} packets")

    def between(self, one: Host, other: Host) -> list[Segment]:
        """Segments in either direction."""
        ends = {*one.addresses, *other.addresses}
        return [s for s in self.segments if {s.source[0], s.destination[0]} <= ends]

    def shows(self, text: bytes) -> bool:
        return any(text in segment.payload for segment in self.segments)

    def _read(self) -> None:
        while True:
            stopping = self._stopping.is_set()
            try:
                packet, (device, protocol, kind, *_) = self._socket.recvfrom(_MAX_PACKET_BYTES)
            except TimeoutError:
                if stopping:
                    return
                continue
            # Each packet is seen as it enters the bridge and again as it leaves.
            entering = (kind == socket.PACKET_OUTGOING) == (device == "bridge0")
            if entering and (segment := _parse(protocol, packet)):
                self.segments.append(segment)


def _parse(protocol: int, packet: bytes) -> Segment | None:
    if protocol == _ETH_P_IP and packet[9] == socket.IPPROTO_TCP:
        family, ends, tcp = socket.AF_INET, (packet[12:16], packet[16:20]), (packet[0] & 15) * 4
    elif protocol == _ETH_P_IPV6 and packet[6] == socket.IPPROTO_TCP:
        family, ends, tcp = socket.AF_INET6, (packet[8:24], packet[24:40]), 40
    else:
        return None
    source_port, destination_port, offset, flags = struct.unpack_from("!HH8xBB", packet, tcp)
    return Segment(
        (socket.inet_ntop(family, ends[0]), source_port),
        (socket.inet_ntop(family, ends[1]), destination_port),
        flags,
        packet[tcp + (offset >> 4) * 4 :],
    )
