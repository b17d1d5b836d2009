"""A DNS server and a DNS client for scenarios, on dnspython."""

import contextlib
import functools
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest

from lab import Host, apps
from lab.apps import Address
from lab.network import CONTROL_IPV4

PORT = 53
KUBELET_SEARCH = "search default.svc.cluster.local svc.cluster.local cluster.local"
DEFAULT_RESOLVER = (CONTROL_IPV4, PORT)  # In every host's resolv.conf.
MAX_MESSAGE_BYTES = 65535

both_protocols = pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])


@dataclass(frozen=True)
class Heard:
    name: str
    source: str
    tcp: bool
    query: bytes
    response: bytes


def serve(host: Host, respond: Callable[[bytes, str, bool], Iterable[bytes]]) -> None:
    """Serves DNS over both protocols and both families, until the lab closes.

    `respond` gets a query, its source and whether it came over TCP.
    """

    def serve_tcp(connection: socket.socket) -> None:
        source, _ = apps.peer_address(connection)
        for query in frames(connection):
            for response in respond(query, source, True):
                connection.sendall(framed(response))

    def serve_udp(server: socket.socket) -> None:
        while (datagram := server.recvfrom(MAX_MESSAGE_BYTES))[0]:
            query, client = datagram
            for response in respond(query, client[0], False):
                server.sendto(response, client)

    host.serve(PORT, serve_tcp)
    for ip in host.addresses:
        server = datagram_socket(host, ip)
        server.bind((ip, PORT))
        server.settimeout(None)
        apps.in_background(functools.partial(serve_udp, server))


class Resolver:
    """Answers from `zone`."""

    def __init__(
        self, host: Host, zone: Mapping[str, Sequence[str]], truncates: bool = True
    ) -> None:
        self.heard: list[Heard] = []
        self._zone = zone
        self._truncates = truncates
        serve(host, lambda query, source, tcp: [self.respond(query, source, tcp)])

    def respond(self, wire: bytes, source: str, tcp: bool) -> bytes:
        query = dns.message.from_wire(wire)
        question = query.question[0]
        name = question.name.to_text(omit_final_dot=True).lower()
        response = dns.message.make_response(query, recursion_available=True)
        response.flags |= dns.flags.AA
        ipv6 = question.rdtype == dns.rdatatype.AAAA
        if found := [ip for ip in self._zone.get(name, ()) if (":" in ip) == ipv6]:
            response.answer = [
                dns.rrset.from_text(question.name, 60, "IN", question.rdtype, *found)
            ]
        else:
            response.set_rcode(dns.rcode.NOERROR if name in self._zone else dns.rcode.NXDOMAIN)
            response.authority = [dns.rrset.from_text(".", 60, "IN", "SOA", "ns. me. 1 2 3 4 60")]
        encoded: bytes = response.to_wire(max_size=MAX_MESSAGE_BYTES)
        if self._truncates and not tcp and len(encoded) > max(512, query.payload):
            response.answer = []
            response.flags |= dns.flags.TC
            encoded = response.to_wire()
        self.heard.append(Heard(name, source, tcp, wire, encoded))
        return encoded


def datagram_socket(host: Host, ip: str) -> socket.socket:
    """A UDP socket of the family of `ip`."""
    return host.open_socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM)


def exchange(
    client: Host, query: bytes, server: Address = DEFAULT_RESOLVER, tcp: bool = False
) -> bytes:
    """The reply, which must seem to come from `server`."""
    if tcp:
        with client.connect(server) as connection:
            connection.sendall(framed(query))
            return next(frames(connection))
    with datagram_socket(client, server[0]) as connection:
        connection.connect(server)
        connection.send(query)
        return connection.recv(MAX_MESSAGE_BYTES)


def query_for(name: str, kind: str = "A", edns_bytes: int | None = None) -> bytes:
    query = dns.message.make_query(name, kind)
    if edns_bytes:
        query.use_edns(payload=edns_bytes)
    return bytes(query.to_wire())


def addresses_in(reply: bytes) -> list[str]:
    """The addresses, sorted. An error becomes its name alone, such as NXDOMAIN."""
    message = dns.message.from_wire(reply)
    if message.rcode() != dns.rcode.NOERROR:
        return [dns.rcode.to_text(message.rcode())]
    kinds = (dns.rdatatype.A, dns.rdatatype.AAAA)
    return sorted(r.to_text() for rrset in message.answer if rrset.rdtype in kinds for r in rrset)


def resolve(
    client: Host, name: str, kind: str = "A", server: Address = DEFAULT_RESOLVER, tcp: bool = False
) -> list[str]:
    return addresses_in(exchange(client, query_for(name, kind), server, tcp))


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(2) + message


def frames(connection: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            yield apps.read_exactly(connection, int.from_bytes(apps.read_exactly(connection, 2)))
