"""Arrangements and checks that many scenarios share."""

import contextlib
import socket
from pathlib import Path

import pytest

from lab import Host, Lab, Pod, apps, hbone
from lab.apps import Address
from lab.proxy import Environment
from lab.redirection import HBONE_PORT
from lab.tunnel import Tunnel

ECHO_PORT = 8080

# For scenarios that count tunnels or lookups. Each worker has a pool and a cache of its own, and
# which worker gets a connection depends on how busy each is.
ONE_WORKER = {"ZTUNNEL_WORKER_THREADS": "1"}

both_families = pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])


class Mesh:
    """Node `a` with pod `client`, and node `b` with pod `server`, which echoes on ECHO_PORT."""

    def __init__(self, lab: Lab, env: Environment | None = None) -> None:
        self.lab = lab
        self.a, self.b = lab.node("a", env), lab.node("b", env)
        self.client, self.server = self.a.pod("client"), self.b.pod("server")
        self.echo = self.server.serve(ECHO_PORT)

    def connect(self, ipv6: bool = False) -> socket.socket:
        """A connection from the client to the echo server, already shown to work."""
        connection = self.client.connect(self.server.at(ECHO_PORT, ipv6))
        assert apps.round_trip(connection)
        return connection

    def works(self) -> bool:
        return echoes(self.client, self.server.at(ECHO_PORT))


def echoes(client: Host, address: Address) -> bool:
    """Whether a new connection gets its message back. A hang is an error, not a no."""
    with client.connect(address) as connection:
        return apps.round_trip(connection)


def greeting(client: Host, address: Address) -> str:
    """What an apps.greeter says."""
    with client.connect(address) as connection:
        return apps.read_to_end(connection).decode()


def connected_pair(
    client: Host, server: Host, port: int = 9000, ipv6: bool = False
) -> tuple[socket.socket, socket.socket]:
    """Both ends of a new connection."""
    with server.listen(port) as listener:
        return client.connect(server.at(port, ipv6)), server.accept(listener)


def has_ended(connection: apps.Channel) -> bool:
    """Waits for the connection to end, cleanly or not. False if a byte comes instead."""
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


def is_refused(client: Host, address: Address, server: apps.Server) -> bool:
    """Whether a new connection ends with no byte in reply, and the server never hears of it."""
    heard = len(server.peers)
    with client.connect(address) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"let me in")
        return has_ended(connection) and len(server.peers) == heard


def tunnel_to(lab: Lab, server: Pod, name: str = "peer", ipv6: bool = False) -> Tunnel:
    """A tunnel from a new workload that speaks HBONE by itself."""
    peer = lab.pod(name)
    return hbone.dial(peer, server.at(HBONE_PORT, ipv6), lab.authority.issue(peer.identity))


def preloading(lab: Lab, name: str) -> dict[str, str]:
    """Builds `lab/NAME.c`, and returns the settings that load it into a proxy."""
    library = lab.directory / f"{name}.so"
    source = Path(__file__).parents[2] / f"lab/{name}.c"
    lab.outer.run(["gcc", "-shared", "-fPIC", "-o", library, source])
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
