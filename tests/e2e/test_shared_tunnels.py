"""Connections that share a tunnel do not suffer for it."""

import collections
import json
import socket
import time

import pytest
from common import ECHO_PORT, ONE_WORKER, Mesh, connected_pair, echoes, tunnel_to
from hyperframe.frame import DataFrame
from paths import BOTH_WAYS, NEVER, is_reset, sockets
from transfers import fill

from lab import WAIT_TIMEOUT, Lab, Proxy, apps, hbone, wait_until
from lab.proxy import ADMIN_PORT
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

pytestmark = pytest.mark.culvert_only

APPLICATION_BUFFER_BYTES = 32 * 1024
CERTIFICATE_GRACE_SECONDS = 60  # It outlives its last pod by this, in case that restarts.


def with_small_buffers(pair: tuple[socket.socket, socket.socket]) -> tuple[socket.socket, ...]:
    """Shrinks the applications' buffers, so that data in flight is held by the proxies."""
    for end in pair:
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            end.setsockopt(socket.SOL_SOCKET, option, APPLICATION_BUFFER_BYTES)
    return pair


def test_stalled_connections_leave_room_for_their_neighbours(lab: Lab) -> None:
    mesh = Mesh(lab, {"ZTUNNEL_WORKER_THREADS": "1"})  # One worker, so one tunnel.
    neighbour = mesh.connect()
    pairs = [with_small_buffers(connected_pair(mesh.client, mesh.server)) for _ in range(32)]

    for way in BOTH_WAYS:
        fill(*(pair[::way][0] for pair in pairs))
        assert all(apps.round_trip(neighbour) for _ in range(20))
        assert apps.round_trip(mesh.connect(), bytes(100_000))


def test_a_neighbour_outlives_aborted_downloads(lab: Lab) -> None:
    """Each abort crosses the server's DATA, which nghttp2 1.67 and 1.68 count against the peer."""

    def answer(stream: Stream) -> None:
        if apps.parse_authority(stream.headers[":authority"])[1] == ECHO_PORT:
            hbone.echo(stream)
        else:
            stream.respond()
            stream.sendall(b"x")

    client, peer = lab.node("a", ONE_WORKER).pod("client"), lab.pod("peer")
    server = hbone.HboneServer(peer, lab.authority.issue(peer.identity), answer)
    neighbour = client.connect(peer.at(ECHO_PORT))
    assert apps.round_trip(neighbour)

    for _ in range(10):
        download = client.connect(peer.at(9000))
        assert download.recv(1) == b"x"
        stream = server.streams[-1]
        apps.abort(download)
        stream.wait_reset()
        stream.tunnel.send_raw(200 * DataFrame(stream.id, b"in flight").serialize())

    assert apps.round_trip(neighbour)
    assert len(server.tunnels) == 1


def test_a_sender_gets_only_a_little_ahead_of_a_slow_reader(mesh: Mesh) -> None:
    pairs = [with_small_buffers(connected_pair(mesh.client, mesh.server)) for _ in range(10)]
    ahead: collections.Counter[socket.socket] = collections.Counter()

    for _ in range(6):
        ahead += fill(*(far for _, far in pairs))
        assert max(ahead.values(), default=0) < 1.5 * (1 << 20), sockets(mesh.server)
        for near, far in pairs:
            ahead[far] -= len(apps.read_exactly(near, min(ahead[far], 50_000)))


def test_a_new_pod_at_an_old_address_gets_a_fresh_tunnel(lab: Lab) -> None:
    mesh = Mesh(lab, {"CULVERT_PING_INTERVAL": NEVER, "CULVERT_CONNECT_TIMEOUT": NEVER})
    assert mesh.works()
    pod = mesh.server

    for name, account in (("twin", "server"), ("stranger", "other")):
        mesh.b.remove(pod)
        pod = mesh.b.pod(name, addresses=pod.addresses, service_account=account)
        pod.serve(ECHO_PORT)
        assert echoes(mesh.client, pod.at(ECHO_PORT))
        mesh.a.proxy.wait_access(dst_workload=name, dst_identity=pod.identity)


def test_peers_are_told_to_go_away_when_a_pod_starts_to_terminate(lab: Lab) -> None:
    server = lab.node("a").pod("server")
    server.serve(ECHO_PORT)
    idle, busy = tunnels = [tunnel_to(lab, server, name) for name in ("idle", "busy")]
    finished, running = (each.connect(apps.authority(server.at(ECHO_PORT))) for each in tunnels)
    assert (finished.status, running.status) == (200, 200)
    finished.shutdown()
    assert finished.recv(1) == b""

    server.update(status="UNHEALTHY")

    idle.wait_for(lambda: idle.goaways)
    busy.wait_for(lambda: busy.goaways)
    assert apps.round_trip(running)
    # An unready pod may still be dialled by its address.
    late = tunnel_to(lab, server, "late")
    assert late.connect(apps.authority(server.at(ECHO_PORT))).status == 200


def test_a_peers_stream_limit_and_goaways_bring_more_tunnels(lab: Lab) -> None:
    client, peer = lab.node("a").pod("client"), lab.pod("peer")
    server = hbone.HboneServer(peer, lab.authority.issue(peer.identity), max_streams=10)
    held: list[socket.socket] = []
    retired: dict[Tunnel, int] = {}  # With how many streams each had by then.

    for _ in range(3):
        held += [client.connect(peer.at(ECHO_PORT)) for _ in range(25)]
        assert all(map(apps.round_trip, held))
        assert all(len(tunnel.streams) == count for tunnel, count in retired.items())
        retired = {tunnel: len(tunnel.streams) for tunnel in server.tunnels}
        for tunnel in retired:
            if not tunnel.closed:
                tunnel.go_away()
        assert all(map(apps.round_trip, held))  # So each GOAWAY has been read.

    assert max(retired.values()) == 10


def test_a_burst_on_a_cold_pool_shares_its_handshakes(lab: Lab) -> None:
    mesh = Mesh(lab, {"CULVERT_CONNECT_TIMEOUT": NEVER})
    mute = lab.pod("mute")
    stuck = mute.serve(HBONE_PORT, apps.read_to_end)
    targets = (mute.at(ECHO_PORT), mesh.server.at(9000))

    with mesh.server.listen(9000) as listener:
        waiting, healthy = ([mesh.client.connect(to) for _ in range(300)] for to in targets)
        for _ in healthy:
            with mesh.server.accept(listener) as far:
                far.sendall(b"x")
    assert all(near.recv(1) == b"x" for near in healthy)

    assert len(sockets(mesh.server, "state", "established", f"sport = :{HBONE_PORT}")) <= 10
    assert len(stuck.peers) <= 10
    stuck.close()
    assert all(map(is_reset, waiting))


def test_connections_that_wait_for_one_handshake_time_out_together(lab: Lab) -> None:
    client, mute = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": "1s"}).pod("client"), lab.pod("mute")
    stuck = mute.serve(HBONE_PORT, apps.read_to_end)

    waiting = [client.connect(mute.at(ECHO_PORT)) for _ in range(200)]

    # One after another, they would take 200 s.
    assert apps.in_background(lambda: all(map(is_reset, waiting))).result(WAIT_TIMEOUT)
    assert len(stuck.peers) < 50


def test_a_client_may_hold_more_connections_than_the_server_has_ports(mesh: Mesh) -> None:
    visitor = mesh.lab.host("visitor")
    for host in (mesh.server, visitor):
        host.namespace.sysctl({"net.ipv4.ip_local_port_range": "40000 40099"})

    for client, ports in ((mesh.client, range(9000, 9003)), (visitor, range(9003, 9006))):
        pairs = [connected_pair(client, mesh.server, port) for port in ports for _ in range(60)]
        for near, far in pairs:
            near.sendall(b"x")
            assert far.recv(1) == b"x"
        assert {apps.peer_address(far)[0] for _, far in pairs} == {client.ipv4}


def holdings(proxy: Proxy, certificates: bool) -> dict[str, object]:
    """What pods cost their proxy."""
    dump = json.loads(proxy.http(ADMIN_PORT, "/config_dump")[1])
    return {
        "namespaces": sum(target.startswith("net:") for target in proxy.descriptors()),
        "pods": dump["workloadState"].keys(),
        "certificates": [each["identity"] for each in dump["certificates"] if certificates],
    }


@pytest.mark.parametrize(
    "certificates",
    [pytest.param(False, id="sockets"), pytest.param(True, id="all", marks=pytest.mark.slow)],
)
def test_pods_that_come_and_go_leave_nothing_behind(lab: Lab, certificates: bool) -> None:
    # The server's tunnels to a pod that has left without a word end by an unanswered ping.
    node = lab.node("a", {"CULVERT_PING_INTERVAL": "200ms", "CULVERT_PING_TIMEOUT": "3s"})
    server = node.pod("server")
    server.serve(ECHO_PORT)
    lab.ca.wait_for_requests(server.identity)
    before, descriptors = holdings(node.proxy, certificates), len(node.proxy.descriptors())

    for number in range(12):
        pod = node.pod(f"pod{number}")
        pod.serve(ECHO_PORT)
        assert echoes(pod, server.at(ECHO_PORT))
        assert echoes(server, pod.at(ECHO_PORT))
        if number % 2:
            pod.close_sockets()
            pod.namespace.close()  # Now only the proxy holds it.
        node.remove(pod)

    if certificates:
        time.sleep(CERTIFICATE_GRACE_SECONDS)
    wait_until(lambda: holdings(node.proxy, certificates) == before, "the pods to be forgotten")
    wait_until(lambda: len(node.proxy.descriptors()) <= descriptors, "their sockets to close")
