"""The ways in and out of a pod besides pod to pod, and what all ways have in common."""

import functools
import socket

import pytest
from common import ECHO_PORT, Mesh, both_families, connected_pair, echoes, greeting, is_refused

from lab import Lab, apps
from lab.capture import Capture
from lab.redirection import HBONE_PORT


@both_families
def test_a_service_spreads_connections_over_its_pods_in_tunnels(mesh: Mesh, ipv6: bool) -> None:
    pods = [mesh.a.pod("near"), mesh.b.pod("far")]
    for pod in pods:
        pod.serve(9000, apps.greeter(pod.name))
    service = mesh.lab.service("web", {80: 9000}, *pods)

    with Capture(mesh.lab.outer) as wire:
        answers = {greeting(mesh.client, service.at(80, ipv6)) for _ in range(40)}

    assert answers == {"near", "far"}
    dialled = {
        s.destination for p in pods for s in wire.between(mesh.client, p) if s.opens_connection
    }
    assert dialled == {pod.at(HBONE_PORT, ipv6) for pod in pods}
    mesh.a.proxy.wait_access(dst_service=service.host, dst_workload="far")


@pytest.mark.smoke
@pytest.mark.one_proxy
@both_families
def test_an_address_outside_the_mesh_is_dialled_as_it_is(lab: Lab, ipv6: bool) -> None:
    node, outside = lab.node("a"), lab.host("outside")
    client, echo = node.pod("client"), outside.serve(ECHO_PORT)

    assert echoes(client, outside.at(ECHO_PORT, ipv6))

    assert [ip for ip, _ in echo.peers] == [client.at(0, ipv6)[0]]
    line = node.proxy.wait_access(dst_addr=apps.authority(outside.at(ECHO_PORT, ipv6)))
    assert line["direction"] == "outbound"
    assert "dst.identity" not in line


@pytest.mark.smoke
@pytest.mark.one_proxy
@both_families
def test_plaintext_reaches_a_pod_with_the_clients_address(lab: Lab, ipv6: bool) -> None:
    node, outside = lab.node("a"), lab.host("outside")
    server = node.pod("server")
    echo = server.serve(ECHO_PORT)

    assert echoes(outside, server.at(ECHO_PORT, ipv6))

    assert [ip for ip, _ in echo.peers] == [outside.at(0, ipv6)[0]]
    line = node.proxy.wait_access(dst_addr=apps.authority(server.at(ECHO_PORT, ipv6)))
    assert line["direction"] == "inbound"
    assert "src.identity" not in line


@pytest.mark.culvert_only
def test_plaintext_is_relayed_only_to_an_address_that_the_pod_has(lab: Lab) -> None:
    node, outside = lab.node("a"), lab.host("outside")
    server = node.pod("server")
    echo = server.serve(ECHO_PORT)
    unlisted, foreign = "192.0.2.1", "192.0.2.2"
    server.namespace.ip(f"address add {unlisted}/32 dev lo")
    outside.namespace.ip(f"route add 192.0.2.0/24 via {server.ipv4}")

    assert echoes(outside, (unlisted, ECHO_PORT))
    assert is_refused(outside, (foreign, ECHO_PORT), echo)

    node.proxy.wait_access(f"{foreign} is not an address of workload")


@pytest.mark.one_proxy
def test_original_source_can_be_switched_off(lab: Lab) -> None:
    node, outside = lab.node("a", {"ENABLE_ORIG_SRC": "false"}), lab.host("outside")
    server = node.pod("server")
    echo = server.serve(ECHO_PORT)

    assert echoes(outside, server.at(ECHO_PORT))
    assert [ip for ip, _ in echo.peers] == [server.ipv4]


@pytest.mark.parametrize("path", ["tunnelled", "passthrough", "plaintext"])
def test_either_side_can_finish_first_and_still_get_the_others_bytes(mesh: Mesh, path: str) -> None:
    client = mesh.lab.host("outside") if path == "plaintext" else mesh.client
    server = mesh.lab.host("outside") if path == "passthrough" else mesh.server

    def finish_in_turn(first: socket.socket, second: socket.socket) -> None:
        for sender, receiver in ((first, second), (second, first)):
            sent = apps.in_background(functools.partial(apps.send_checksummed, sender, 8 << 20))
            assert apps.receive_checksummed(receiver) == sent.result()

    finish_in_turn(*connected_pair(client, server))
    finish_in_turn(*reversed(connected_pair(client, server)))
