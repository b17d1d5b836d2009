"""The part of the soak's mesh that stays: three nodes, and a route over every path."""

import functools
import socket
from collections.abc import Callable

import dns.message

from lab import Lab, LabError, apps, hbone, long_link
from lab.apps import Address
from lab.ca import Issuance
from lab.model import Gateway, NetworkAddress, Service
from lab.network import CONTROL_IPV4
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

Dial = Callable[[], socket.socket]

ECHO_PORT = 8080
CERTIFICATE_SECONDS = 90

_SOCKS5_LISTENER = ("127.0.0.1", 15080)
_SOCKS5_ACCEPTED = b"\x05\x00" + b"\x05\x00\x00\x01" + bytes(6)
_MAX_DATAGRAM_BYTES = 512
_LONG_ROUND_TRIP_SECONDS = 0.1

# What would take hours by default happens many times in a run.
_SETTINGS = {
    "CULVERT_METRICS_TTL": "20s",
    "POOL_UNUSED_RELEASE_TIMEOUT": "3s",
    "UNSTABLE_ENABLE_SOCKS5": "true",
    "ZTUNNEL_WORKER_THREADS": "8",
}


class Site:
    """Every route ends at an echo server, and nothing that a soak does may disturb one."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        lab.ca.default = Issuance(lifetime=CERTIFICATE_SECONDS)
        self.a, self.b = lab.node("a", _SETTINGS), lab.node("b", _SETTINGS)
        abroad = lab.node("c", _SETTINGS | {"NETWORK": "far"})
        self.client, neighbour = self.a.pod("client"), self.a.pod("neighbour")
        self.server, outside = self.b.pod("server"), lab.host("outside")
        self._remote = abroad.pod("remote", network="far")
        overseas = self.b.pod("overseas")
        long_link.move_behind(lab, overseas, long_link.light_delay_line(_LONG_ROUND_TRIP_SECONDS))
        for host in (neighbour, self.server, outside, self._remote, overseas):
            host.serve(ECHO_PORT)
        self._web = lab.service("web", {80: ECHO_PORT}, self.server, neighbour)

        def from_client(address: Address) -> Dial:
            return functools.partial(self.client.connect, address)

        self.routes: dict[str, Dial] = {
            "tunnel": from_client(self.server.at(ECHO_PORT)),
            "tunnel, IPv6": from_client(self.server.at(ECHO_PORT, ipv6=True)),
            "tunnel in one node": from_client(neighbour.at(ECHO_PORT)),
            "tunnel, long path": from_client(overseas.at(ECHO_PORT)),
            "service, by DNS": lambda: self.client.connect((self._resolve(self._web.host), 80)),
            "service, by SOCKS5": self._through_socks5,
            "waypoint": from_client(self._behind_waypoint().at(80)),
            "double HBONE": from_client(self._behind_gateway().at(80)),
            "passthrough": from_client(outside.at(ECHO_PORT)),
            "plaintext": functools.partial(outside.connect, self.server.at(ECHO_PORT)),
        }

    def _behind_waypoint(self) -> Service:
        pod = self.lab.pod("waypoint")
        credentials = self.lab.authority.issue(pod.identity)
        hbone.Waypoint(pod, credentials, lambda _: self.server.at(ECHO_PORT))
        return self.lab.service("guarded", {80: ECHO_PORT}, self.server, waypoint=Gateway(pod.ipv4))

    def _behind_gateway(self) -> Service:
        pod, remote = self.lab.pod("gateway", network="far"), self._remote

        def forward(stream: Stream) -> None:
            onward = pod.connect(remote.at(HBONE_PORT))
            onward.settimeout(None)
            hbone.relay(stream, onward)

        hbone.HboneServer(pod, self.lab.authority.issue(pod.identity), forward)
        remote.update(network_gateway=Gateway(NetworkAddress(pod.ipv4, "far")))
        names = [remote.identity]
        return self.lab.service("distant", {80: ECHO_PORT}, remote, subject_alt_names=names)

    def _resolve(self, name: str) -> str:
        with self.client.open_socket(kind=socket.SOCK_DGRAM) as resolver:
            resolver.sendto(dns.message.make_query(name, "A").to_wire(), (CONTROL_IPV4, 53))
            reply = dns.message.from_wire(resolver.recv(_MAX_DATAGRAM_BYTES))
        if not reply.answer:
            raise LabError(f"{name} has no address: {reply}")
        return str(reply.answer[0][0])

    def _through_socks5(self) -> socket.socket:
        name = self._web.host.encode()
        connection = self.client.connect(_SOCKS5_LISTENER)
        connection.sendall(bytes([5, 1, 0, 5, 1, 0, 3, len(name), *name, 0, 80]))
        if (reply := apps.read_exactly(connection, len(_SOCKS5_ACCEPTED))) != _SOCKS5_ACCEPTED:
            raise LabError(f"the SOCKS5 listener answered {reply.hex()}")
        return connection
