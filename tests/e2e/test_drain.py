"""What becomes of connections when the proxy drains, and when a pod is removed."""

import functools
import signal

import pytest
from common import ECHO_PORT, Mesh, connected_pair, echoes, has_ended, is_refused, tunnel_to

from lab import WAIT_TIMEOUT, Lab, apps, wait_until
from lab.redirection import HBONE_PORT

# Far beyond WAIT_TIMEOUT, so a proxy that waits for it fails the scenario.
NO_DEADLINE = {"CONNECTION_TERMINATION_DEADLINE": "10m"}


@pytest.mark.parametrize("side", ["a", "b"])
def test_a_drain_lets_transfers_finish_and_then_exits(lab: Lab, side: str) -> None:
    mesh = Mesh(lab, NO_DEADLINE)
    node, pod = (mesh.a, mesh.client) if side == "a" else (mesh.b, mesh.server)
    outside = lab.host("outside")
    pairs = [connected_pair(*ends) for ends in ((mesh.client, mesh.server), (pod, outside))]
    pairs.append(connected_pair(outside, pod))

    node.proxy.send_signal(signal.SIGTERM)
    wait_until(lambda: not pod.listens_on(HBONE_PORT), "the listeners to close")

    for near, far in pairs:
        sent = apps.in_background(functools.partial(apps.send_checksummed, near, 4 << 20))
        assert apps.receive_checksummed(far) == sent.result(WAIT_TIMEOUT)
        assert node.proxy.running
        far.sendall(b"thanks")
        far.close()
        assert apps.read_to_end(near) == b"thanks"
    assert node.proxy.wait_exit() == 0


@pytest.mark.one_proxy
def test_a_drain_sends_goaway_at_once_and_open_streams_go_on(lab: Lab) -> None:
    node = lab.node("a", NO_DEADLINE)
    server = node.pod("server")
    server.serve(ECHO_PORT)
    busy, idle = tunnel_to(lab, server, "busy"), tunnel_to(lab, server, "idle")
    stream, finished = (t.connect(apps.authority(server.at(ECHO_PORT))) for t in (busy, idle))
    assert (stream.status, finished.status) == (200, 200)
    finished.close()
    assert has_ended(finished)

    node.proxy.send_signal(signal.SIGTERM)

    busy.wait_for(lambda: busy.goaways)
    idle.wait_closed()
    assert {*busy.goaways} == {*idle.goaways} == {0}
    assert apps.round_trip(stream)
    stream.close()
    assert node.proxy.wait_exit() == 0


def test_the_deadline_cuts_what_is_still_open(lab: Lab) -> None:
    mesh = Mesh(lab, {"CONNECTION_TERMINATION_DEADLINE": "500ms"})
    near, far = connected_pair(mesh.client, mesh.server)

    mesh.b.proxy.send_signal(signal.SIGTERM)

    assert has_ended(near)
    assert has_ended(far)
    assert mesh.b.proxy.wait_exit() == 0


def test_a_proxy_with_only_idle_tunnels_exits_at_once(lab: Lab) -> None:
    mesh = Mesh(lab, NO_DEADLINE)
    assert mesh.works()

    for node in (mesh.a, mesh.b):
        node.proxy.wait_access()
        node.proxy.send_signal(signal.SIGTERM)
        assert node.proxy.wait_exit() == 0


def test_a_removed_server_loses_its_connections_and_its_neighbour_keeps_its(mesh: Mesh) -> None:
    neighbour = mesh.b.pod("neighbour")
    neighbour.serve(ECHO_PORT)
    kept = mesh.client.connect(neighbour.at(ECHO_PORT))
    assert apps.round_trip(kept)
    near, far = connected_pair(mesh.client, mesh.server)

    mesh.b.agent.delete(mesh.server.uid)

    assert has_ended(near)
    assert has_ended(far)
    wait_until(lambda: not mesh.server.listens_on(HBONE_PORT), "the listeners to close")
    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT), mesh.echo)
    assert apps.round_trip(kept)
    assert echoes(mesh.client, neighbour.at(ECHO_PORT))


def test_a_removed_client_loses_its_connections(mesh: Mesh) -> None:
    near, far = connected_pair(mesh.client, mesh.server)

    mesh.a.agent.delete(mesh.client.uid)

    assert has_ended(near)
    assert has_ended(far)


@pytest.mark.culvert_only  # ztunnel keeps them until the pod's application closes its side.
@pytest.mark.parametrize("link", ["up", "cut"])
def test_a_removed_pod_leaves_no_descriptor_behind(lab: Lab, link: str) -> None:
    node = lab.node("a")
    stays = node.pod("stays")
    leaves = node.pod("leaves")
    _caller, served = connected_pair(stays, leaves)
    dialled, _callee = connected_pair(leaves, stays)
    assert leaves.namespace.name in node.proxy.descriptors()

    if link == "cut":
        leaves.cut_link()
    node.agent.delete(leaves.uid)

    def released() -> bool:
        return {leaves.namespace.name, *leaves.sockets()}.isdisjoint(node.proxy.descriptors())

    wait_until(released, "the pod's namespace and sockets to be closed")
    assert has_ended(served)
    assert has_ended(dialled)
