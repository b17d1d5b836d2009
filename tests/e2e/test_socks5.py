"""The SOCKS5 listener, for targets given by address."""

import ipaddress
import socket

import pytest
from common import ECHO_PORT, Mesh, has_ended
from paths import SOCKS5_PORT, is_reset

from lab import Host, Lab, apps
from lab.apps import Address
from lab.model import Authorization, Match

ENABLED = {"UNSTABLE_ENABLE_SOCKS5": "true"}
LISTENER = ("127.0.0.1", SOCKS5_PORT)

GREETING, NO_AUTHENTICATION, NO_ACCEPTABLE_METHOD = b"\x05\x01\x00", b"\x05\x00", b"\x05\xff"
CONNECT, BIND, UDP_ASSOCIATE = 1, 2, 3
SUCCEEDED, NOT_ALLOWED, REFUSED, BAD_COMMAND, BAD_ADDRESS_TYPE = 0, 2, 5, 7, 8


def request(target: Address, command: int = CONNECT) -> bytes:
    ip = ipaddress.ip_address(target[0])
    return bytes([5, command, 0, 1 if ip.version == 4 else 4]) + ip.packed + target[1].to_bytes(2)


def reply(code: int) -> bytes:
    return bytes([5, code, 0, 1]) + bytes(6)


def ask(pod: Host, message: bytes, listener: Address = LISTENER) -> tuple[socket.socket, bytes]:
    """A connection that has been through the greeting and `message`, and the reply to that."""
    connection = pod.connect(listener)
    connection.sendall(GREETING)
    assert apps.read_exactly(connection, 2) == NO_AUTHENTICATION
    connection.sendall(message)
    return connection, apps.read_exactly(connection, len(reply(0)))


def test_a_socks_client_reaches_pods_services_and_the_outside(lab: Lab) -> None:
    mesh = Mesh(lab, ENABLED)
    service, site = lab.service("web", {80: ECHO_PORT}, mesh.server), lab.host("site")
    site.serve(ECHO_PORT)

    for ipv6 in (False, True):
        for target in (mesh.server.at(8080, ipv6), service.at(80, ipv6), site.at(8080, ipv6)):
            connection, answer = ask(mesh.client, request(target))
            with connection:
                assert answer == reply(SUCCEEDED)
                assert apps.round_trip(connection, bytes(100_000))
    assert mesh.b.proxy.wait_access()["src.identity"] == mesh.client.identity

    # However the bytes are cut up, and without waiting for either answer.
    opening = GREETING + request(service.at(80)) + b"early"
    for pieces in ([opening], [bytes([byte]) for byte in opening]):
        with mesh.client.connect(LISTENER) as connection:
            for piece in pieces:
                connection.sendall(piece)
            connection.shutdown(socket.SHUT_WR)
            assert apps.read_to_end(connection) == NO_AUTHENTICATION + reply(SUCCEEDED) + b"early"


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_nothing_listens_unless_asked(lab: Lab) -> None:
    with pytest.raises(ConnectionRefusedError):
        lab.node("a").pod("client").connect(LISTENER)


@pytest.mark.culvert_only
def test_malformed_input_gets_the_protocols_own_error(lab: Lab) -> None:
    client = lab.node("a", ENABLED).pod("client")
    site = lab.host("site")
    echo, target = site.serve(ECHO_PORT), site.at(ECHO_PORT)

    for greeting in (b"\x05\x01\x02", b"\x05\x00", b"\x04\x01"):
        with client.connect(LISTENER) as connection:
            connection.sendall(greeting)
            assert apps.read_to_end(connection) == NO_ACCEPTABLE_METHOD, greeting
    for message, code in (
        (request(target, BIND), BAD_COMMAND),
        (request(target, UDP_ASSOCIATE), BAD_COMMAND),
        (b"\x05\x01\x00\x09" + bytes(6), BAD_ADDRESS_TYPE),
    ):
        connection, answer = ask(client, message)
        assert answer == reply(code), message
        assert has_ended(connection)
    for message in (b"\x04" + request(target)[1:], b"\x05\x01\x00\x03\x00\x00\x50"):
        connection, answer = ask(client, message)  # Another version; a name with no letters.
        assert answer[0] == 5 and answer[1] != SUCCEEDED, message
        assert has_ended(connection)
    with client.connect(LISTENER) as connection:
        connection.sendall(GREETING + request(target)[:-1])
        connection.shutdown(socket.SHUT_WR)
        assert apps.read_exactly(connection, 2) == NO_AUTHENTICATION
        is_reset(connection)  # Either end will do, but it must end.

    assert echo.peers == []
    assert ask(client, request(target), ("::1", SOCKS5_PORT))[1] == reply(SUCCEEDED)


@pytest.mark.culvert_only
def test_a_target_that_cannot_be_reached_is_not_reported_as_a_success(lab: Lab) -> None:
    mesh = Mesh(lab, ENABLED)
    lab.xds.apply(Authorization("no", "DENY", [Match(destination_ports=[ECHO_PORT])]))

    assert ask(mesh.client, request(lab.host("site").at(80)))[1] == reply(REFUSED)
    assert ask(mesh.client, request(mesh.server.at(ECHO_PORT)))[1] == reply(NOT_ALLOWED)
    for target in (lab.service("empty", {80: 80}).at(80), mesh.server.at(80), LISTENER):
        assert ask(mesh.client, request(target))[1][1] != SUCCEEDED, target


@pytest.mark.culvert_only
def test_a_client_that_never_finishes_its_request_is_dropped(lab: Lab) -> None:
    node = lab.node("a", ENABLED | {"CULVERT_CONNECT_TIMEOUT": "300ms"})
    client = node.pod("client")
    silent, halting = client.connect(LISTENER), client.connect(LISTENER)
    halting.sendall(GREETING[:2])

    assert has_ended(silent)
    assert has_ended(halting)
    node.proxy.wait_metric("culvert_limits_reached_total", 2, limit="handshake_time")
