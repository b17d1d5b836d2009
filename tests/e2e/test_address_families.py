"""IPv4 beside IPv6, pods with one of them missing, and UDP."""

import socket

import pytest
from common import ECHO_PORT, Mesh, echoes

from lab import Lab, Node, Pod


def test_the_family_that_the_client_chose_is_kept(mesh: Mesh) -> None:
    client, server = mesh.client, mesh.server
    server.serve(9000, ip="0.0.0.0")
    service = mesh.lab.service("web", {80: 9000}, server, ip_families="DUAL")

    for target in (service.at(80), server.at(9000)):
        assert all(echoes(client, target) for _ in range(10))
    for target in (service.at(80, ipv6=True), server.at(9000, ipv6=True)):
        assert not echoes(client, target)


def test_a_service_of_one_family_uses_that_one(mesh: Mesh) -> None:
    ipv4_only = mesh.lab.service("four", {80: ECHO_PORT}, mesh.server, ip_families="IPV4_ONLY")
    ipv6_only = mesh.lab.service("six", {80: ECHO_PORT}, mesh.server, ip_families="IPV6_ONLY")

    assert echoes(mesh.client, ipv4_only.at(80, ipv6=True))
    assert echoes(mesh.client, ipv6_only.at(80))
    assert [ip for ip, _ in mesh.echo.peers] == [mesh.client.ipv4, mesh.client.ipv6]


def enrol(node: Node, pod: Pod) -> None:
    node.enrol(pod)
    pod.update(node=node.name)


@pytest.mark.culvert_only
def test_pods_without_ipv6_are_served_beside_one_with_it(lab: Lab) -> None:
    node = lab.node("a")
    disabled = lab.pod("disabled", publish=False, addresses=["10.1.0.1"])
    disabled.namespace.sysctl({"net.ipv6.conf.all.disable_ipv6": 1})
    no_loopback = lab.pod("no-loopback", publish=False, addresses=["10.1.0.2"])
    no_loopback.namespace.ip("address del ::1/128 dev lo")
    for pod in (disabled, no_loopback):
        enrol(node, pod)
    normal, site = node.pod("normal"), lab.host("site")
    for host in (normal, site):
        host.serve(ECHO_PORT)
    service = lab.service("web", {80: ECHO_PORT}, normal)

    node.proxy.wait_ready()
    for pod in (disabled, no_loopback):
        pod.serve(ECHO_PORT, ip="0.0.0.0")
        assert echoes(pod, service.at(80))
        assert all(echoes(client, pod.at(ECHO_PORT)) for client in (normal, site))
        assert pod.run(["getent", "ahostsv4", service.host]).stdout.split()[0] == service.at(80)[0]
    for ipv6 in (False, True):
        assert echoes(normal, site.at(ECHO_PORT, ipv6))
        assert echoes(site, normal.at(ECHO_PORT, ipv6))


@pytest.mark.one_proxy
def test_datagrams_pass_untouched_while_the_proxy_restarts(lab: Lab) -> None:
    node = lab.node("a")
    one, other = node.pod("one"), node.pod("other")

    def exchange() -> None:
        for family, ipv6 in ((socket.AF_INET, False), (socket.AF_INET6, True)):
            with (
                one.open_socket(family, socket.SOCK_DGRAM) as sender,
                other.open_socket(family, socket.SOCK_DGRAM) as receiver,
            ):
                sender.bind(one.at(4000, ipv6))
                receiver.bind(other.at(5000, ipv6))
                for datagram in (b"small", bytes(range(256)) * 40):  # The second is fragmented.
                    sender.sendto(datagram, other.at(5000, ipv6))
                    received, source = receiver.recvfrom(1 << 16)
                    assert (received, source[:2]) == (datagram, one.at(4000, ipv6))

    exchange()
    node.proxy.kill()
    exchange()
    node.start_proxy().wait_ready()
    exchange()
