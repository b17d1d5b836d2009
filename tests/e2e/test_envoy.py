"""Real Envoy as the waypoint between two proxies."""

import contextlib
import functools
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest
from common import ECHO_PORT, Mesh, both_families, connected_pair
from paths import BOTH_WAYS, NO_PINGS, dials_into_reset, is_reset
from transfers import DEFAULT_STREAM_WINDOW, SlowReader, arrives_whole

from lab import Lab, apps
from lab.envoy import MAX_STREAMS, EnvoyWaypoint
from lab.model import Authorization, Match

pytestmark = pytest.mark.envoy


@pytest.fixture
def mesh(lab: Lab) -> Mesh:
    return Mesh(lab, NO_PINGS)


@pytest.fixture(autouse=True)
def waypoint(mesh: Mesh, envoy: Path) -> Iterator[EnvoyWaypoint]:
    """The server's waypoint and only permitted caller, which must find no fault with its peers."""
    made = EnvoyWaypoint(mesh.lab, envoy)
    mesh.lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[made.pod.principal])]))
    mesh.server.update(waypoint=made.gateway)
    yield made
    stats = made.stats()
    # Envoy keeps one set as a server and one as a client.
    assert {"http2.outbound_flood", "cluster.pods.http2.outbound_flood"} <= stats.keys()
    assert made.peer_errors() == []


@both_families
def test_checksummed_bulk_data_crosses_each_way(
    mesh: Mesh, waypoint: EnvoyWaypoint, ipv6: bool
) -> None:
    connection = mesh.connect(ipv6)
    assert arrives_whole(connection, connection, 64 << 20)
    assert mesh.echo.peers[0][0] in waypoint.pod.addresses


def test_a_slow_reader_gets_every_byte_after_its_half_close(mesh: Mesh) -> None:
    near, far = connected_pair(mesh.client, mesh.server)
    assert arrives_whole(near, SlowReader(far), 8 << 20)
    assert arrives_whole(far, SlowReader(near), 8 << 20)


def test_a_server_that_closes_first_is_heard_to_the_end(mesh: Mesh) -> None:
    """Envoy then sends what the stream's window allows, drops the rest and resets the stream."""
    for size in (1, 200 << 10, 1 << 20, DEFAULT_STREAM_WINDOW - (1 << 20)):
        near, far = connected_pair(mesh.client, mesh.server)
        with near:
            assert arrives_whole(far, SlowReader(near), size), size
    assert "error" not in mesh.a.proxy.wait_access()


def test_what_envoy_drops_is_never_taken_for_a_clean_end(mesh: Mesh) -> None:
    near, far = connected_pair(mesh.client, mesh.server)
    with contextlib.suppress(ConnectionResetError):
        assert arrives_whole(far, SlowReader(near), 4 * DEFAULT_STREAM_WINDOW)


def test_three_hundred_connections_fit_its_limit_of_streams(
    mesh: Mesh, waypoint: EnvoyWaypoint
) -> None:
    def chat(connection: socket.socket, number: int) -> bool:
        return all(apps.round_trip(connection, b"%d:%d" % (number, turn)) for turn in range(5))

    connections = [mesh.client.connect(mesh.server.at(ECHO_PORT)) for _ in range(3 * MAX_STREAMS)]
    chats = [
        apps.in_background(functools.partial(chat, connection, number))
        for number, connection in enumerate(connections)
    ]

    assert all(each.result() for each in chats)
    stats = waypoint.stats()
    assert stats["http.hbone.downstream_rq_active"] == len(connections)
    assert 3 <= stats["http.hbone.downstream_cx_total"] <= 10


def test_resets_and_refusals_arrive_as_resets(mesh: Mesh) -> None:
    assert dials_into_reset(mesh.client, mesh.server.at(9))
    for way in BOTH_WAYS:
        aborter, other = connected_pair(mesh.client, mesh.server)[::way]
        aborter.sendall(b"x")
        assert other.recv(1) == b"x"
        apps.abort(aborter)
        assert is_reset(other), way
    assert mesh.works()
