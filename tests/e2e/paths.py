"""The three ways through a proxy, for scenarios that must hold on each."""

import functools
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from common import Mesh, connected_pair

from lab import Host, Proxy, apps
from lab.apps import Address
from lab.proxy import LogLine

# For a timer that must not be what ends a wait: far longer than the lab's WAIT_TIMEOUT.
NEVER = "10m"
# A ping would flush out a frame that the proxy had forgotten to send.
NO_PINGS = {"CULVERT_PING_INTERVAL": NEVER}

BOTH_WAYS = (1, -1)  # Steps for slicing a pair of sockets.

SOCKS5_PORT = 15080


@dataclass(frozen=True)
class Path:
    name: str
    client: Host
    server: Host
    port: int  # Its own, so that paths can share a server.
    proxies: Sequence[Proxy]  # Those on the way, from the client's end.

    @property
    def address(self) -> Address:
        return self.server.at(self.port)

    def pair(self) -> tuple[socket.socket, socket.socket]:
        """The client's and the server's end of a new connection."""
        return connected_pair(self.client, self.server, self.port)

    def access_lines(self, count: int = 1) -> list[LogLine]:
        """Waits until each proxy on the way has logged `count` connections of this path."""
        target = apps.authority(self.address)

        def lines(proxy: Proxy) -> list[LogLine] | None:
            ours = proxy.access_log(dst_addr=target) + proxy.access_log(dst_hbone_addr=target)
            return ours if len(ours) >= count else None

        return [
            line
            for proxy in self.proxies
            for line in proxy.wait_for(functools.partial(lines, proxy), f"{count} access lines")
        ]


def every_path(mesh: Mesh) -> list[Path]:
    """Tunnelled, outbound passthrough and inbound plaintext, each with a far end of its own."""
    site, visitor = mesh.lab.host("site"), mesh.lab.host("visitor")
    return [
        Path("tunnelled", mesh.client, mesh.server, 9001, [mesh.a.proxy, mesh.b.proxy]),
        Path("passthrough", mesh.client, site, 9002, [mesh.a.proxy]),
        Path("plaintext", visitor, mesh.server, 9003, [mesh.b.proxy]),
    ]


def check_each(paths: Sequence[Path], check: Callable[[Path], object]) -> None:
    """Runs `check` on all paths at once, so that their waits overlap."""
    outcomes = [apps.in_background(functools.partial(check, path)) for path in paths]
    for path, outcome in zip(paths, outcomes, strict=True):
        if error := outcome.exception():
            error.add_note(f"on the {path.name} path")
            raise error


def is_reset(connection: apps.Channel) -> bool:
    """Reads to the end of a connection. True if that is a reset, False if it is clean."""
    try:
        apps.read_to_end(connection)
    except ConnectionResetError:
        return True
    return False


def dials_into_reset(client: Host, address: Address) -> bool:
    """Whether a new connection that only reads is reset."""
    with client.connect(address) as connection:
        return is_reset(connection)


def drop(host: Host, match: str) -> None:
    """Silently discards the packets that arrive at `host` and fit an nftables `match`."""
    host.namespace.nft(
        "table inet faults { chain drops { type filter hook prerouting priority -400;"
        f" {match} drop; }}; }}"
    )


def stop_dropping(host: Host) -> None:
    host.namespace.nft("delete table inet faults")


def sockets(host: Host, *selection: str) -> list[str]:
    """A line, with timers, for each TCP socket in `host` that fits a filter of `ss`."""
    return host.run(["ss", "-Htno", *selection]).stdout.splitlines()
