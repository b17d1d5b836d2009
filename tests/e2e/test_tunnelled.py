"""Traffic between two pods of the mesh."""

import functools
import socket

import pytest
from common import ECHO_PORT, Mesh, both_families, connected_pair, echoes
from paths import NEVER

from lab import WAIT_TIMEOUT, Lab, apps
from lab.capture import Capture
from lab.redirection import HBONE_PORT

GIGABYTE = 1 << 30


@both_families
def test_the_server_sees_the_clients_address(mesh: Mesh, ipv6: bool) -> None:
    mesh.connect(ipv6)
    assert [ip for ip, _ in mesh.echo.peers] == [mesh.client.ipv6 if ipv6 else mesh.client.ipv4]


@pytest.mark.smoke
def test_both_proxies_log_both_identities_and_count_the_bytes(mesh: Mesh) -> None:
    near, far = connected_pair(mesh.client, mesh.server)
    for end, message in ((near, b"question"), (far, b"a longer answer")):
        end.sendall(message)
        end.shutdown(socket.SHUT_WR)
    assert (apps.read_to_end(far), apps.read_to_end(near)) == (b"question", b"a longer answer")

    ends = {"src_identity": mesh.client.identity, "dst_identity": mesh.server.identity}
    outbound = mesh.a.proxy.wait_access(None, direction="outbound", **ends)
    inbound = mesh.b.proxy.wait_access(None, direction="inbound", **ends)
    assert (outbound["bytes_sent"], outbound["bytes_recv"]) == (8, 15)
    assert (inbound["bytes_sent"], inbound["bytes_recv"]) == (15, 8)
    assert "error" not in outbound | inbound


@pytest.mark.parametrize("workers", [1, 4])
def test_a_checksummed_gigabyte_crosses_each_way(lab: Lab, workers: int) -> None:
    mesh = Mesh(lab, {"ZTUNNEL_WORKER_THREADS": str(workers)})
    near, far = connected_pair(mesh.client, mesh.server)

    # Each of these fails by its socket's timeout if the transfer stalls.
    uploaded = apps.in_background(lambda: apps.send_checksummed(near, GIGABYTE, seed=1))
    downloaded = apps.in_background(lambda: apps.send_checksummed(far, GIGABYTE, seed=2))
    at_server = apps.in_background(lambda: apps.receive_checksummed(far))
    at_client = apps.receive_checksummed(near)

    assert at_server.result() == uploaded.result()
    assert at_client == downloaded.result()


@pytest.mark.smoke
def test_concurrent_transfers_keep_their_own_bytes(lab: Lab) -> None:
    mesh = Mesh(lab, {"ZTUNNEL_WORKER_THREADS": "4"})

    def transfer(connection: socket.socket, seed: int) -> bool:
        size = (2 << 20) + seed * 7919
        sent = apps.in_background(lambda: apps.send_checksummed(connection, size, seed))
        return apps.receive_checksummed(connection) == sent.result()

    connections = [mesh.connect(ipv6=seed % 2 == 1) for seed in range(24)]
    transfers = [
        apps.in_background(functools.partial(transfer, connection, seed))
        for seed, connection in enumerate(connections)
    ]
    assert all(each.result() for each in transfers)


@both_families
def test_no_payload_crosses_between_nodes_in_clear(mesh: Mesh, ipv6: bool) -> None:
    secret = b"for the server's eyes only"
    with Capture(mesh.lab.outer) as wire:
        assert apps.round_trip(mesh.connect(ipv6), secret * 1000)

    segments = wire.between(mesh.client, mesh.server)
    assert sum(len(segment.payload) for segment in segments) > 2 * len(secret) * 1000
    assert all(HBONE_PORT in (s.source[1], s.destination[1]) for s in segments)
    assert not wire.shows(secret)


@pytest.mark.one_proxy
def test_pods_of_one_node_use_the_tunnel_too(lab: Lab) -> None:
    node = lab.node("a")
    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)
    with Capture(lab.outer) as wire:
        assert echoes(client, server.at(ECHO_PORT))

    opened = [s.destination for s in wire.between(client, server) if s.opens_connection]
    assert opened == [server.at(HBONE_PORT)]


def test_a_thousand_connections_share_a_few_tunnels(lab: Lab) -> None:
    mesh = Mesh(lab, {"CULVERT_CONNECT_TIMEOUT": NEVER})  # The last waits for all the others.
    listener = mesh.server.listen(9000)
    clients = [mesh.client.connect(mesh.server.at(9000)) for _ in range(1000)]
    for number, connection in enumerate(clients):
        connection.sendall(b"%04d" % number)
    servers = [mesh.server.accept(listener) for _ in clients]
    for connection in servers:
        connection.sendall(apps.read_exactly(connection, 4))

    assert [int(apps.read_exactly(connection, 4)) for connection in clients] == list(range(1000))
    tunnels = mesh.server.run(["ss", "-Htn", "state", "established", f"sport = :{HBONE_PORT}"])
    assert 10 <= len(tunnels.stdout.splitlines()) <= 20  # A tunnel takes 100 streams.


def test_a_stalled_connection_does_not_hold_up_its_neighbour(mesh: Mesh) -> None:
    near, far = connected_pair(mesh.client, mesh.server)
    sent = apps.in_background(lambda: apps.send_checksummed(near, 64 << 20))

    neighbour = mesh.connect()
    assert all(apps.round_trip(neighbour, bytes(100_000)) for _ in range(100))
    assert not sent.done()  # The proxies pushed back, and did not swallow it all.
    assert apps.receive_checksummed(far) == sent.result(WAIT_TIMEOUT)


def test_single_family_pods_talk(lab: Lab) -> None:
    a, b = lab.node("a"), lab.node("b")
    for number, addresses in enumerate([("10.1.0.1", "10.1.0.2"), ("fd01::1", "fd01::2")]):
        client = a.pod(f"client{number}", addresses=addresses[:1])
        server = b.pod(f"server{number}", addresses=addresses[1:])
        server.serve(ECHO_PORT)
        assert echoes(client, (addresses[1], ECHO_PORT))


@pytest.mark.parametrize(
    ("stream_window", "connection_window", "frame"),
    [(1000, 70_000, 16_384), (1 << 26, 70_000, 16_384), (1 << 26, 1 << 30, (1 << 24) - 1)],
)
def test_transfers_work_at_the_extremes_of_the_http2_settings(
    lab: Lab, stream_window: int, connection_window: int, frame: int
) -> None:
    settings = {
        "HTTP2_STREAM_WINDOW_SIZE": str(stream_window),
        "HTTP2_CONNECTION_WINDOW_SIZE": str(connection_window),
        "HTTP2_FRAME_SIZE": str(frame),
    }
    connection = Mesh(lab, settings).connect()

    sent = apps.in_background(
        lambda: apps.send_checksummed(connection, stream_window // 8 + 500_000)
    )

    assert apps.receive_checksummed(connection) == sent.result()
