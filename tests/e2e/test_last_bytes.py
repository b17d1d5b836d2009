"""Bytes that are easy to lose: those before a reset, and urgent ones."""

import contextlib
import select
import socket
from functools import partial

import pytest
from common import ECHO_PORT, ONE_WORKER, Mesh, connected_pair
from fake_pods import HbonePod
from paths import BOTH_WAYS, NEVER, Path, check_each, every_path

from lab import WAIT_TIMEOUT, Lab, apps, wait_until

pytestmark = pytest.mark.culvert_only

ANSWER = b"HTTP/1.1 413 Content Too Large\r\n\r\n"


def read_until_reset(connection: socket.socket) -> bytes:
    """A write may already have been told of the reset, and then a read sees only an end."""
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(apps.CHUNK_BYTES):
            received += chunk
    return received


def pour(connection: socket.socket) -> None:
    """Writes until the connection breaks."""
    with contextlib.suppress(OSError):
        for _ in range(100_000):
            connection.sendall(bytes(apps.CHUNK_BYTES))


def wait_until_acknowledged(connection: socket.socket) -> None:
    wait_until(lambda: apps.unacknowledged(connection) == 0, "an acknowledgement")


def test_an_early_answer_to_an_upload_arrives_over_a_link_that_is_full(lab: Lab) -> None:
    mesh = Mesh(lab, ONE_WORKER)
    paths = every_path(mesh)
    for host in {path.server for path in paths}:
        shaping = "qdisc add dev eth0 root tbf rate 20mbit burst 64k latency 20ms"
        host.run(["tc", *shaping.split()])
    for _ in range(4):
        reader, writer = connected_pair(mesh.client, mesh.server)
        apps.in_background(partial(pour, writer))
        apps.read_exactly(reader, 100_000)
        apps.in_background(partial(apps.receive_checksummed, reader))

    def check(path: Path) -> None:
        for _ in range(5):
            client, server = path.pair()
            upload = apps.in_background(partial(pour, client))
            apps.read_exactly(server, 1000)
            server.sendall(ANSWER)
            # A close discards what has not been sent, with or without a proxy.
            wait_until_acknowledged(server)
            apps.abort(server)
            upload.result(WAIT_TIMEOUT)
            assert read_until_reset(client) == ANSWER

    check_each(paths, check)


def test_what_a_client_sent_before_its_reset_reaches_a_server_that_is_slow_to_answer(
    lab: Lab,
) -> None:
    client = lab.node("a").pod("client")
    peer = HbonePod(lab, "peer", lambda _stream: None)
    connection = client.connect(peer.pod.at(ECHO_PORT))
    stream = peer.server.wait_stream()
    stream.timeout = WAIT_TIMEOUT
    connection.sendall(b"fire and forget")
    apps.abort(connection)
    stream.tunnel.ping()

    stream.respond()

    assert stream.wait_reset() is not None
    assert stream.unread == b"fire and forget"


def test_a_clients_reset_during_set_up_is_noticed_at_once(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": NEVER})
    client = node.pod("client")
    peer = HbonePod(lab, "peer", lambda _stream: None)
    connection = client.connect(peer.pod.at(ECHO_PORT))
    stream = peer.server.wait_stream()
    stream.timeout = WAIT_TIMEOUT

    apps.abort(connection)

    assert stream.wait_reset() is not None
    node.proxy.wait_access(error="the client left before it was connected")


def test_an_urgent_byte_arrives_on_every_path(mesh: Mesh) -> None:
    def check(path: Path) -> None:
        for way in BOTH_WAYS:
            sender, receiver = path.pair()[::way]
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
            # The large part has the proxy splice, where it can.
            for before in (b"ab", bytes(1 << 20)):
                received = apps.in_background(partial(apps.read_exactly, receiver, len(before) + 3))
                sender.sendall(before)
                sender.send(b"!", socket.MSG_OOB)
                sender.sendall(b"cd")
                assert received.result(WAIT_TIMEOUT) == before + b"!cd"

    check_each(every_path(mesh), check)


def test_an_urgent_byte_keeps_its_mark_where_there_is_no_tunnel(mesh: Mesh) -> None:
    def check(sender: socket.socket, receiver: socket.socket, before: bytes) -> None:
        received = apps.in_background(partial(apps.read_exactly, receiver, len(before)))
        sender.sendall(before)
        sender.send(b"!", socket.MSG_OOB)
        sender.sendall(b"cd")
        assert received.result(WAIT_TIMEOUT) == before
        urgent = select.poll()
        urgent.register(receiver, select.POLLPRI)
        assert urgent.poll(WAIT_TIMEOUT * 1000)
        assert receiver.recv(1, socket.MSG_OOB) == b"!"
        assert apps.read_exactly(receiver, 2) == b"cd"

    outside = mesh.lab.host("outside")
    for hosts in ((mesh.client, outside), (outside, mesh.server)):
        for way in BOTH_WAYS:
            sender, receiver = connected_pair(*hosts)[::way]
            for before in (b"", b"ab", bytes(1 << 20), b"ab"):
                check(sender, receiver, before)
