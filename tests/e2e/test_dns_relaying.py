"""Updates, notifications and zone transfers, and the choice of a nameserver."""

import itertools
import socket
import time
from collections.abc import Iterator

import dns.message
import dns.opcode
import dns.rcode
import dns.tsigkeyring
import dns.update
import pytest
from resolver import (
    DEFAULT_RESOLVER,
    MAX_MESSAGE_BYTES,
    PORT,
    Resolver,
    both_protocols,
    datagram_socket,
    exchange,
    framed,
    frames,
    query_for,
    resolve,
    serve,
)

from lab import Host, Lab, apps
from lab.redirection import DNS_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy]

KEYRING = dns.tsigkeyring.from_text({"key.": "c2hhcmVkIGJ5IGJvdGggZW5kcw=="})
LISTENER = ("127.0.0.1", DNS_PORT)
ADDRESS = "192.0.2.1"


def responding(query: bytes, rcode: int = dns.rcode.NOERROR) -> bytes:
    """Checks the query's signature, if it has one, and then signs the response."""
    response = dns.message.make_response(dns.message.from_wire(query, keyring=KEYRING))
    response.set_rcode(dns.rcode.Rcode(rcode))
    return bytes(response.to_wire())


@both_protocols
def test_signed_updates_and_notifications_are_relayed(lab: Lab, tcp: bool) -> None:
    pod = lab.node("a").pod("client")
    heard: list[bytes] = []

    def respond(query: bytes, _source: str, _tcp: bool) -> list[bytes]:
        heard.append(query)
        return [responding(query)]

    serve(lab.outer, respond)
    update = dns.update.UpdateMessage("zone.example", keyring=KEYRING)
    for number in range(250 if tcp else 1):
        update.add(f"host-{number}", 60, "TXT", "x" * 200)
    notify = dns.message.make_query("zone.example", "SOA")
    notify.set_opcode(dns.opcode.NOTIFY)
    for message in (update, notify, notify):
        wire = message.to_wire()
        reply = dns.message.from_wire(exchange(pod, wire, tcp=tcp), KEYRING, message.mac)
        assert (reply.rcode(), reply.had_tsig) == (dns.rcode.NOERROR, message is update)
        assert heard.pop() == wire


@pytest.mark.parametrize("kind", ["AXFR", "IXFR"])
def test_a_zone_transfer_arrives_whole_at_its_readers_pace(lab: Lab, kind: str) -> None:
    pod = lab.node("a").pod("client")
    query = query_for("zone.example", kind)
    count, sent = 1500, 0  # About 90 MB, which no socket buffers hold.

    def part(number: int, asked: bytes = query) -> bytes:
        return responding(asked) + number.to_bytes(4) * (15_000 + number % 7)

    def respond(asked: bytes, _source: str, _tcp: bool) -> Iterator[bytes]:
        nonlocal sent
        for sent in range(count):
            yield part(sent, asked)

    serve(lab.outer, respond)
    with pod.connect(DEFAULT_RESOLVER) as connection:
        connection.sendall(framed(query))
        parts = frames(connection)
        assert next(parts) == part(0)
        before = -1
        while before != sent:
            before = sent
            time.sleep(0.3)
        assert sent < count - 1
        arrived = [got == part(n) for n, got in enumerate(itertools.islice(parts, count - 1), 1)]
        assert arrived == [True] * (count - 1)


@pytest.mark.one_engine
def test_the_next_nameserver_answers_what_the_first_declines(lab: Lab) -> None:
    node, first = lab.node("a"), lab.host("first")
    pod = node.pod("client")
    Resolver(
        lab.outer, {f"{code}.example": [ADDRESS] for code in ("servfail", "refused", "notimp")}
    )

    def decline(query: bytes, _source: str, _tcp: bool) -> list[bytes]:
        code = dns.message.from_wire(query).question[0].name.labels[0].decode()
        return [responding(query, dns.rcode.from_text(code))]

    serve(first, decline)
    (node.proxy.host.etc / "resolv.conf").write_text(
        f"nameserver {first.ipv4}\nnameserver {DEFAULT_RESOLVER[0]}\n"
    )
    for code in ("servfail", "refused", "notimp"):
        assert resolve(pod, f"{code}.example", "A", LISTENER) == [ADDRESS]


@pytest.mark.one_engine
def test_attempts_is_the_number_of_queries(lab: Lab) -> None:
    node = lab.node("a")
    pod = node.pod("client")
    silent = datagram_socket(lab.outer, DEFAULT_RESOLVER[0])
    silent.bind(DEFAULT_RESOLVER)
    (node.proxy.host.etc / "resolv.conf").write_text(
        f"nameserver {DEFAULT_RESOLVER[0]}\noptions timeout:1 attempts:1\n"
    )
    assert resolve(pod, "www.example", "A", LISTENER) == ["SERVFAIL"]
    assert b"www" in silent.recv(MAX_MESSAGE_BYTES)
    silent.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent.recv(MAX_MESSAGE_BYTES)


def answer_on_every_address(host: Host, resolver: Resolver) -> None:
    server = host.open_socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    server.bind(("::", PORT))
    server.settimeout(None)

    def answer() -> None:
        while (datagram := server.recvfrom(MAX_MESSAGE_BYTES))[0]:
            query, client = datagram
            server.sendto(resolver.respond(query, client[0], tcp=False), client)

    apps.in_background(answer)


@pytest.mark.one_engine
@pytest.mark.parametrize("line", ["nameserver fe80::53%eth0", ""], ids=["scoped", "none"])
def test_a_machines_nameserver_is_found_as_the_c_library_finds_it(lab: Lab, line: str) -> None:
    machine, router = lab.pod("machine"), lab.host("router")
    router.namespace.ip("address add fe80::53/64 dev eth0 nodad")
    machine.namespace.ip("address add fe80::2/64 dev eth0 nodad")
    resolver = Resolver(lab.outer, {"www.example": [ADDRESS]})
    answer_on_every_address(router if line else machine, resolver)
    (machine.etc / "resolv.conf").write_text(f"{line}\n")
    assert machine.run(["getent", "ahostsv4", "www.example"]).stdout.split()[0] == ADDRESS

    lab.dedicated_proxy(machine)
    assert resolve(machine, "www.example", "A", LISTENER) == [ADDRESS]
