"""The proxy as an HBONE client, seen from the lab's own server: requests, and the pool."""

import re
import socket
import ssl

import pytest
from common import ECHO_PORT, ONE_WORKER, both_families, echoes, has_ended
from h2.errors import ErrorCodes
from paths import NEVER

from lab import Lab, Pod, apps, hbone, wait_until
from lab.model import Locality
from lab.proxy import Environment
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

pytestmark = pytest.mark.one_proxy


class Outbound:
    """A pod of the proxy's, and a workload that speaks HBONE by itself."""

    def __init__(
        self, lab: Lab, env: Environment | None = None, handler: hbone.Handler = hbone.echo
    ) -> None:
        self.node = lab.node("a", {**ONE_WORKER, **(env or {})})
        self.client, self.peer = self.node.pod("client"), lab.pod("peer")
        self.server = hbone.HboneServer(self.peer, lab.authority.issue(self.peer.identity), handler)

    def connect(self, port: int = ECHO_PORT, client: Pod | None = None) -> socket.socket:
        connection = (client or self.client).connect(self.peer.at(port))
        assert apps.round_trip(connection)
        return connection

    def streams_per_tunnel(self) -> list[int]:
        return [len(tunnel.streams) for tunnel in self.server.tunnels]


@pytest.mark.one_engine
@both_families
def test_the_request_has_the_headers_that_istio_expects(lab: Lab, ipv6: bool) -> None:
    out = Outbound(lab)
    out.client.update(locality=Locality("north", "north-1"), canonical_name="shop")

    connection = out.client.connect(out.peer.at(ECHO_PORT, ipv6))

    headers = dict(out.server.wait_stream().headers)
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-00", headers.pop("traceparent"))
    assert headers == {
        ":method": "CONNECT",
        ":authority": apps.authority(out.peer.at(ECHO_PORT, ipv6)),
        "forwarded": f'for="{apps.authority(connection.getsockname()[:2])}"',
        "baggage": "k8s.cluster.name=Kubernetes,k8s.namespace.name=default,"
        "k8s.deployment.name=client,service.name=shop,service.version=v1,"
        "cloud.region=north,cloud.availability_zone=north-1",
    }


@pytest.mark.one_engine
def test_a_request_through_a_service_names_it(lab: Lab) -> None:
    out = Outbound(lab)
    service = lab.service("web", {80: ECHO_PORT}, out.peer)

    assert echoes(out.client, service.at(80))
    assert echoes(out.client, service.at(80))

    first, second = (stream.headers for stream in out.server.streams)
    assert first[":authority"] == apps.authority(out.peer.at(ECHO_PORT))
    assert first["forwarded"].endswith(f";host={service.host}")
    assert first["traceparent"] != second["traceparent"]


@pytest.mark.one_engine
def test_the_handshake_is_tls_13_with_h2_and_no_server_name(lab: Lab) -> None:
    client, peer = lab.node("a").pod("client"), lab.pod("peer")
    context = hbone.tls_context(lab.authority.issue(peer.identity), server=True)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    names: list[str | None] = []
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    server = hbone.HboneServer(peer, context)

    assert echoes(client, peer.at(ECHO_PORT))

    (tunnel,) = server.tunnels
    assert (tunnel.tls.version(), tunnel.tls.selected_alpn_protocol()) == ("TLSv1.3", "h2")
    assert tunnel.peer_identity == client.identity
    assert set(names) == {None}


def test_no_payload_is_sent_before_the_answer(lab: Lab) -> None:
    out = Outbound(lab, handler=lambda _: None)
    connection = out.client.connect(out.peer.at(ECHO_PORT))
    connection.sendall(b"early")
    stream = out.server.wait_stream()

    stream.tunnel.ping()

    assert not stream.unread
    stream.respond()
    assert apps.read_exactly(stream, 5) == b"early"


def test_any_status_but_a_success_ends_the_connection_and_is_logged(lab: Lab) -> None:
    def answer_with_the_port(stream: Stream) -> None:
        stream.respond(apps.parse_authority(stream.headers[":authority"])[1])

    out = Outbound(lab, handler=answer_with_the_port)
    for status in (302, 400, 401, 503):
        assert has_ended(out.client.connect(out.peer.at(status)))
        out.node.proxy.wait_access(f"http status: {status}")
    assert out.streams_per_tunnel() == [4]


def test_connections_share_a_tunnel_unless_their_source_differs(lab: Lab) -> None:
    out = Outbound(lab)
    twin = out.node.pod("twin", service_account="client")

    held = [out.connect(), out.connect(port=9000), out.connect(client=twin)]

    assert out.streams_per_tunnel() == [2, 1]
    assert all(map(apps.round_trip, held))


def test_a_full_tunnel_is_joined_by_another(lab: Lab) -> None:
    out = Outbound(lab, {"POOL_MAX_STREAMS_PER_CONNECTION": "2"})

    held = [out.connect() for _ in range(4)]

    assert out.streams_per_tunnel() == [2, 2]
    assert all(map(apps.round_trip, held))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_burst_on_a_cold_pool_costs_each_worker_one_handshake(lab: Lab, workers: int) -> None:
    out = Outbound(lab, {"ZTUNNEL_WORKER_THREADS": str(workers)})

    burst = [out.client.connect(out.peer.at(ECHO_PORT)) for _ in range(50)]

    assert all(map(apps.round_trip, burst))
    assert len(out.server.tunnels) <= workers


def test_a_tunnel_that_got_goaway_finishes_its_streams_and_is_replaced(lab: Lab) -> None:
    out = Outbound(lab)
    old = out.connect()
    (retiring,) = out.server.tunnels

    retiring.go_away()
    assert apps.round_trip(old)  # So the proxy has read the GOAWAY.

    out.connect()
    assert out.streams_per_tunnel() == [1, 1]
    old.close()
    retiring.wait_closed()


@pytest.mark.culvert_only
@pytest.mark.parametrize("how", ["refused", "overtaken"])
def test_a_request_that_the_peer_did_not_act_on_is_replayed(lab: Lab, how: str) -> None:
    def turn_the_second_away(stream: Stream) -> None:
        if stream.id == 1:
            hbone.echo(stream)
        elif how == "refused":
            stream.reset(ErrorCodes.REFUSED_STREAM)
        else:
            stream.tunnel.go_away(last=1)

    out = Outbound(lab, handler=turn_the_second_away)

    held = [out.connect(), out.connect()]

    assert out.streams_per_tunnel() == [2, 1]
    assert all(map(apps.round_trip, held))


@pytest.mark.culvert_only
def test_a_request_that_is_always_refused_is_replayed_eight_times(lab: Lab) -> None:
    out = Outbound(
        lab,
        {"CULVERT_CONNECT_TIMEOUT": NEVER},
        lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM),
    )

    assert has_ended(out.client.connect(out.peer.at(ECHO_PORT)))

    out.node.proxy.wait_access("the peer refused the stream")
    assert out.streams_per_tunnel() == [1] * 9


@pytest.mark.culvert_only
def test_a_burst_leaves_one_tunnel_to_each_peer(lab: Lab) -> None:
    out = Outbound(lab)
    burst = [out.connect() for _ in range(300)]
    assert out.streams_per_tunnel() == [100] * 3

    for connection in burst:
        apps.abort(connection)

    wait_until(lambda: sum(each.closed for each in out.server.tunnels) == 2, "spares to close")
    out.connect()
    assert sorted(out.streams_per_tunnel()) == [100, 100, 101]


def test_a_dead_tunnel_is_replaced(lab: Lab) -> None:
    out = Outbound(lab)
    old = out.connect()

    out.server.tunnels[0].close()

    assert has_ended(old)
    out.connect()
    assert out.streams_per_tunnel() == [1, 1]


def test_an_unused_tunnel_closes_but_not_before_its_last_stream(lab: Lab) -> None:
    out = Outbound(lab, {"POOL_UNUSED_RELEASE_TIMEOUT": "300ms"})
    held = out.connect()
    out.connect(client=out.node.pod("brief")).close()
    in_use, unused = out.server.tunnels

    unused.wait_closed()  # It is the younger, so the timeout has passed for both.

    assert apps.round_trip(held)
    held.close()
    in_use.wait_closed()
    assert (in_use.goaways, unused.goaways) == ([0], [0])


@pytest.mark.culvert_only
def test_a_quiet_tunnel_is_pinged_and_kept(lab: Lab) -> None:
    out = Outbound(lab, {"CULVERT_PING_INTERVAL": "50ms"})
    held = out.connect()
    (tunnel,) = out.server.tunnels

    tunnel.wait_for(lambda: tunnel.pings >= 3)

    assert apps.round_trip(held)


@pytest.mark.culvert_only
@pytest.mark.parametrize("silent_in", ["handshake", "request"])
def test_a_peer_that_never_answers_costs_one_connect_timeout(lab: Lab, silent_in: str) -> None:
    out = Outbound(lab, {"CULVERT_CONNECT_TIMEOUT": "500ms"}, handler=lambda _: None)
    target = out.peer if silent_in == "request" else lab.pod("mute")
    with target.listen(9000 if target is out.peer else HBONE_PORT):
        burst = [out.client.connect(target.at(ECHO_PORT)) for _ in range(100)]

        assert all(map(has_ended, burst))
    out.node.proxy.wait_access("timed out")


@pytest.mark.one_engine
@pytest.mark.culvert_only
def test_any_success_opens_the_stream(lab: Lab) -> None:
    def answer(stream: Stream) -> None:
        _, status = apps.parse_authority(stream.headers[":authority"])
        stream.tunnel.act(lambda h: h.send_headers(stream.id, [(":status", str(status))]))
        apps.echo(stream)

    out = Outbound(lab, handler=answer)

    for status in (202, 204, 299):
        assert echoes(out.client, out.peer.at(status))
    assert not echoes(out.client, out.peer.at(300))
