"""The proxy's own connection looks like the application's, and gets in nobody's way."""

import itertools
import socket

import pytest
from common import ECHO_PORT, Mesh, both_families, echoes
from fake_pods import plain_pod

from lab import Host, Lab, apps, wait_until
from lab.apps import Address
from lab.redirection import PROXY_MARK

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

PORT = 9000
SECOND_ADDRESSES = {False: "198.19.0.7", True: "2001:db8:7::7"}
TCP_SAVE_SYN, TCP_SAVED_SYN = 27, 28


def add_second_address(host: Host, ipv6: bool) -> str:
    """Routing goes on choosing the first."""
    address = SECOND_ADDRESSES[ipv6]
    host.namespace.ip(f"address add {address} dev eth0 {'nodad preferred_lft 0' * ipv6}")
    return address


def client_as_seen(client: Host, source: Address, address: Address, server: Host) -> Address:
    near = client.open_socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    near.bind(source)
    with server.listen(PORT) as listener:
        near.connect(address)
        return apps.peer_address(server.accept(listener))


@both_families
def test_a_source_address_that_the_application_bound_is_kept(mesh: Mesh, ipv6: bool) -> None:
    lab, client = mesh.lab, mesh.client
    site, endpoint = lab.host("site"), plain_pod(lab, "endpoint")
    vip = str(lab.service("web", {PORT: PORT}, endpoint).addresses[ipv6])
    second, first = add_second_address(client, ipv6), client.at(0, ipv6)[0]

    for server, address in (
        (site, site.at(PORT, ipv6)),
        (endpoint, (vip, PORT)),
        (mesh.server, mesh.server.at(PORT, ipv6)),
    ):
        assert client_as_seen(client, (second, 0), address, server)[0] == second, server.name
        assert client_as_seen(client, ("", 0), address, server)[0] == first, server.name


def test_an_address_that_routing_chose_for_a_service_is_not_used_for_its_endpoint(lab: Lab) -> None:
    client, endpoint = lab.node("a").pod("client"), plain_pod(lab, "endpoint")
    vip = str(lab.service("web", {PORT: PORT}, endpoint).addresses[0])
    client.namespace.ip(f"route add {vip} dev eth0 src {add_second_address(client, ipv6=False)}")

    assert client_as_seen(client, ("", 0), (vip, PORT), endpoint)[0] == client.ipv4


def test_a_source_port_is_privileged_if_and_only_if_the_clients_was(mesh: Mesh) -> None:
    site = mesh.lab.host("site")
    for pod in (mesh.client, mesh.server):
        pod.namespace.sysctl({"net.ipv4.ip_unprivileged_port_start": 0})

    for client, server in ((mesh.client, site), (site, mesh.server)):
        for port in (1, 700, 1023, 1024, 0):
            seen = client_as_seen(client, ("", port), server.at(PORT), server)[1]
            assert (seen < 1024) == (0 < port < 1024), (client.name, port, seen)


@both_families
def test_the_traffic_class_and_hop_limit_are_kept(lab: Lab, ipv6: bool) -> None:
    client, site = lab.node("a").pod("client"), lab.host("site")
    listener = site.listen(PORT)
    listener.setsockopt(socket.IPPROTO_TCP, TCP_SAVE_SYN, 1)
    near = client.open_socket(socket.AF_INET6 if ipv6 else socket.AF_INET)
    level = socket.IPPROTO_IPV6 if ipv6 else socket.IPPROTO_IP
    near.setsockopt(level, socket.IPV6_TCLASS if ipv6 else socket.IP_TOS, 0xB8)
    near.setsockopt(level, socket.IPV6_UNICAST_HOPS if ipv6 else socket.IP_TTL, 255)

    near.connect(site.at(PORT, ipv6))

    syn = site.accept(listener).getsockopt(socket.IPPROTO_TCP, TCP_SAVED_SYN, 512)
    seen = (int.from_bytes(syn[:2]) >> 4 & 0xFF, syn[7]) if ipv6 else (syn[1], syn[8])
    assert seen == (0xB8, 255)


def connect_from(client: Host, port: int, address: Address) -> socket.socket:
    connection = client.open_socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    connection.bind(("", port))
    connection.connect(address)
    assert apps.round_trip(connection), port
    return connection


@both_families
def test_a_plaintext_client_may_use_any_port_even_the_one_that_the_proxy_took(
    mesh: Mesh, ipv6: bool
) -> None:
    visitor, address = mesh.lab.host("visitor"), mesh.server.at(ECHO_PORT, ipv6)
    held = {port: connect_from(visitor, port, address) for port in (1024, 8258, 40002, 65535)}

    for _ in range(3):
        for port in {port for _, port in mesh.echo.peers} - held.keys():
            held[port] = connect_from(visitor, port, address)

    assert len(held) > 12
    assert all(apps.round_trip(connection) for connection in held.values())


def test_plaintext_clients_take_none_of_the_applications_ports(mesh: Mesh) -> None:
    visitor, address = mesh.lab.host("visitor"), mesh.server.at(ECHO_PORT)

    held = [connect_from(visitor, port, address) for port in range(52840, 52860)]

    assert len(mesh.echo.peers) == len(held)
    assert all(32768 <= port <= 60999 for _, port in mesh.echo.peers)
    mesh.server.open_socket().bind(("0.0.0.0", 21100))


def test_a_successor_finds_the_pods_rule_and_keeps_its_connections(mesh: Mesh) -> None:
    visitor, address = mesh.lab.host("visitor"), mesh.server.at(ECHO_PORT)
    early = connect_from(visitor, 2000, address)

    mesh.b.replace_proxy()

    late = connect_from(visitor, mesh.echo.peers[0][1], address)
    assert apps.round_trip(early) and apps.round_trip(late)
    assert mesh.server.run(["nft", "list", "ruleset"]).stdout.count("ct original zone set") == 1


def test_a_pods_firewall_sees_the_proxys_usual_mark(mesh: Mesh) -> None:
    mesh.server.namespace.nft(
        "table inet own { chain out { type filter hook output priority -300;"
        f" tcp dport {ECHO_PORT} meta mark != {PROXY_MARK} drop; }}; }}"
    )

    assert echoes(mesh.lab.host("visitor"), mesh.server.at(ECHO_PORT))


def test_the_rule_comes_back_after_the_pod_has_deleted_it(mesh: Mesh) -> None:
    visitor, address = mesh.lab.host("visitor"), mesh.server.at(ECHO_PORT)
    early = connect_from(visitor, 2000, address)
    ports = itertools.count(2001)

    mesh.server.namespace.nft("delete table inet culvert_onward")

    def is_back() -> bool:
        connect_from(visitor, next(ports), address).close()
        return "culvert_onward" in mesh.server.run(["nft", "list", "tables"]).stdout

    wait_until(is_back, "the table")
    assert apps.round_trip(early)


def test_a_listener_may_share_the_privileged_port_that_the_proxy_dialled_from(lab: Lab) -> None:
    client, site = lab.node("a").pod("client"), lab.host("site")
    client.namespace.sysctl({"net.ipv4.ip_unprivileged_port_start": 0})
    echo = site.serve(ECHO_PORT)
    connection = connect_from(client, 700, site.at(ECHO_PORT))

    client.listen(echo.peers[0][1], "0.0.0.0")

    assert echo.peers[0][1] < 1024 and apps.round_trip(connection)
