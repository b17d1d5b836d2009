"""Applications that abort connections by the thousand do not cost their neighbours the tunnel."""

from pathlib import Path

import pytest
from common import ECHO_PORT, ONE_WORKER, Mesh, has_ended

from lab import Lab, apps, hbone
from lab.envoy import EnvoyWaypoint

ABORTS = 1200  # Servers on nghttp2 put up with 1,000 by default.

either_end = pytest.mark.parametrize("aborter", ["client", "server"])


def neighbour_outlives_aborts(mesh: Mesh, aborter: str) -> bool:
    neighbour = mesh.connect()

    with mesh.server.listen(9000) as listener:
        for _ in range(ABORTS // 50):
            clients = [mesh.client.connect(mesh.server.at(9000)) for _ in range(50)]
            servers = [mesh.server.accept(listener) for _ in clients]
            aborted, left = (clients, servers) if aborter == "client" else (servers, clients)
            for connection in aborted:
                apps.abort(connection)
            for connection in left:
                with connection:
                    assert has_ended(connection)

    return apps.round_trip(neighbour)


@either_end
def test_a_neighbour_outlives_a_thousand_aborts(lab: Lab, aborter: str) -> None:
    assert neighbour_outlives_aborts(Mesh(lab, ONE_WORKER), aborter)


@pytest.mark.envoy
@either_end
def test_a_neighbour_outlives_a_thousand_aborts_through_envoy(
    lab: Lab, envoy: Path, aborter: str
) -> None:
    mesh = Mesh(lab, ONE_WORKER)
    mesh.server.update(waypoint=EnvoyWaypoint(lab, envoy).gateway)

    assert neighbour_outlives_aborts(mesh, aborter)


@pytest.mark.culvert_only
def test_no_server_is_sent_more_resets_on_one_tunnel_than_it_may_take(lab: Lab) -> None:
    client, peer = lab.node("a", ONE_WORKER).pod("client"), lab.pod("peer")
    server = hbone.HboneServer(peer, lab.authority.issue(peer.identity))
    neighbour = client.connect(peer.at(ECHO_PORT))
    assert apps.round_trip(neighbour)

    for _ in range(13):
        batch = [client.connect(peer.at(ECHO_PORT)) for _ in range(50)]
        for connection in batch:
            connection.sendall(b"x")
        assert all(connection.recv(1) == b"x" for connection in batch)
        for connection in batch:
            apps.abort(connection)

    assert apps.round_trip(neighbour)
    assert len(server.tunnels[0].streams) <= 600
