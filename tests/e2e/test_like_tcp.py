"""Resets, half-closes and refusals reach the application as they would with no proxy."""

import select
import socket
import time

import pytest
from common import ECHO_PORT, Mesh, tunnel_to
from fake_pods import HbonePod
from h2.errors import ErrorCodes
from paths import (
    BOTH_WAYS,
    NEVER,
    NO_PINGS,
    Path,
    check_each,
    dials_into_reset,
    every_path,
    is_reset,
)
from transfers import SlowReader, arrives_whole, fill

from lab import WAIT_TIMEOUT, Lab, apps, wait_until
from lab.tunnel import Stream

DELAYED_ACK_SECONDS = 0.04


@pytest.fixture(autouse=True)
def _no_pings(lab: Lab) -> None:
    lab.env |= NO_PINGS


def abort_in_mid_message(aborter: socket.socket, other: socket.socket) -> None:
    aborter.sendall(b"half a message")
    assert apps.read_exactly(other, 4) == b"half"
    apps.abort(aborter)


def has_error(connection: socket.socket) -> bool:
    """Waits, neither reading nor writing, for the connection to break."""
    errors = select.poll()
    errors.register(connection, select.POLLERR)
    return any(events & select.POLLERR for _, events in errors.poll(WAIT_TIMEOUT * 1000))


@pytest.mark.culvert_only
def test_a_reset_stays_a_reset_and_is_no_failure_of_the_proxy(mesh: Mesh) -> None:
    def check(path: Path) -> None:
        for way in BOTH_WAYS:
            aborter, other = path.pair()[::way]
            abort_in_mid_message(aborter, other)
            assert is_reset(other)
        assert {line["level"] for line in path.access_lines(2)} == {"info"}

    check_each(every_path(mesh), check)
    for node in (mesh.a, mesh.b):
        scrape = node.proxy.wait_metric("istio_tcp_connections_closed_total", 4, response_flags="-")
        assert scrape.total("istio_tcp_connections_failed_total") == 0


@pytest.mark.culvert_only
def test_a_reset_reaches_an_application_that_is_not_reading(mesh: Mesh) -> None:
    def check(path: Path) -> None:
        for way in BOTH_WAYS:
            aborter, other = path.pair()[::way]
            aborter.shutdown(socket.SHUT_WR)
            assert other.recv(1) == b""
            apps.abort(aborter)
            assert has_error(other), "after a half-close"

            aborter, other = path.pair()[::way]
            fill(other)
            apps.abort(aborter)
            assert has_error(other), "while it was blocked on writing"

    check_each(every_path(mesh), check)


def test_without_reset_propagation_a_reset_is_a_clean_end(lab: Lab) -> None:
    def check(path: Path) -> None:
        for way in BOTH_WAYS:
            aborter, other = path.pair()[::way]
            abort_in_mid_message(aborter, other)
            assert not is_reset(other)

    check_each(every_path(Mesh(lab, {"CULVERT_RESET_PROPAGATION": "false"})), check)


@pytest.mark.culvert_only
def test_a_reset_travels_as_a_connect_error(lab: Lab) -> None:
    pod = lab.node("a").pod("pod")
    peer = HbonePod(lab, "peer", Stream.respond)
    tunnel = tunnel_to(lab, pod, "caller")
    listener = pod.listen(ECHO_PORT)

    def established(outbound: bool) -> tuple[socket.socket, Stream]:
        if outbound:
            index = len(peer.authorities)
            application, stream = pod.connect(peer.pod.at(80)), peer.server.wait_stream(index)
            stream.timeout = WAIT_TIMEOUT  # A server's streams have none.
        else:
            stream = tunnel.connect(apps.authority(pod.at(ECHO_PORT)))
            application = pod.accept(listener)
        application.sendall(b"x")
        assert stream.recv(1) == b"x"
        return application, stream

    for outbound in (True, False):
        application, stream = established(outbound)
        apps.abort(application)
        assert (stream.wait_reset(), stream.ended) == (ErrorCodes.CONNECT_ERROR, False)

        # With no END_STREAM before it, any code means that the data may be incomplete.
        for code in (ErrorCodes.CONNECT_ERROR, ErrorCodes.CANCEL, ErrorCodes.NO_ERROR):
            application, stream = established(outbound)
            stream.reset(code)
            assert is_reset(application), code

        application, stream = established(outbound)
        stream.tunnel.close()
        assert is_reset(application)


@pytest.mark.one_proxy
def test_no_error_after_the_end_of_a_stream_is_a_clean_end(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    digests = []

    def like_envoy(stream: Stream) -> None:
        stream.respond()
        digests.append(apps.send_checksummed(stream, 2 << 20))
        stream.reset(ErrorCodes.NO_ERROR)

    server = HbonePod(lab, "server", like_envoy)
    connection = client.connect(server.pod.at(ECHO_PORT))

    received = apps.receive_checksummed(SlowReader(connection))
    assert [received] == wait_until(lambda: digests, "the server's digest")


def test_a_half_closed_connection_waits_for_its_whole_reply(lab: Lab) -> None:
    timers = {"CULVERT_DEAD_PEER_TIMEOUT": "1s", "CULVERT_PING_INTERVAL": "200ms"}
    mesh = Mesh(lab, timers | {"KEEPALIVE_TIME": "1s", "KEEPALIVE_INTERVAL": "1s"})

    def check(path: Path) -> None:
        pairs = [path.pair()[::way] for way in BOTH_WAYS]
        for asker, replier in pairs:
            asker.sendall(b"request")
            asker.shutdown(socket.SHUT_WR)
            assert apps.read_to_end(replier) == b"request"
        time.sleep(1.5)  # Thinking, for longer than each of those timers.
        for asker, replier in pairs:
            assert arrives_whole(replier, asker, 8 << 20)

    check_each(every_path(mesh), check)


def test_a_clean_close_delivers_every_byte_and_resets_nobody(mesh: Mesh) -> None:
    def check(path: Path) -> None:
        (reader, writer), *idle = pairs = [path.pair() for _ in range(5)]
        for near, far in pairs:
            near.sendall(b"x")
            assert far.recv(1) == b"x"

        def write_and_exit() -> str:
            digest = apps.send_checksummed(writer, 4 << 20)
            for _, far in pairs:
                far.close()
            return digest

        sent = apps.in_background(write_and_exit)
        assert apps.receive_checksummed(SlowReader(reader)) == sent.result(WAIT_TIMEOUT)
        assert [near.recv(1) for near, _ in idle] == [b""] * len(idle)

    check_each(every_path(mesh), check)


@pytest.mark.culvert_only
def test_a_closed_port_gives_a_reset_and_the_log_says_why(lab: Lab) -> None:
    def check(path: Path) -> None:
        assert dials_into_reset(path.client, path.address)
        with path.client.connect(path.address) as eager, pytest.raises(ConnectionResetError):
            eager.sendall(b"request")
            eager.recv(1)
        errors = [line["error"] for line in path.access_lines(2)]
        assert all("Connection refused" in error for error in errors[-2:])
        assert all(error.startswith("http status: 503") for error in errors[:-2])

    check_each(every_path(Mesh(lab, {"CULVERT_CONNECT_TIMEOUT": NEVER})), check)


def test_the_server_may_speak_first_and_small_writes_are_not_held(mesh: Mesh) -> None:
    def exchange(one: socket.socket, other: socket.socket) -> float:
        """Two writes before an answer: under Nagle's rule the second awaits a delayed ACK."""
        start = time.monotonic()
        for sender, receiver in ((one, other), (one, other), (other, one)):
            sender.sendall(b"x")
            assert receiver.recv(1) == b"x"
        return time.monotonic() - start

    for path in every_path(mesh):
        near, far = path.pair()
        far.sendall(b"hello")
        assert apps.read_exactly(near, 5) == b"hello"
        for one, other in ((near, far), (far, near)):
            # A new connection is acknowledged at once. Later, load slows some exchanges, whereas
            # a delayed ACK would slow every one.
            for _ in range(30):
                exchange(one, other)
            assert any(exchange(one, other) < DELAYED_ACK_SECONDS for _ in range(500)), path.name
