"""The proxy as an HBONE server, seen from the lab's own client: answers and their statuses."""

import ssl

import pytest
from common import ECHO_PORT, both_families, has_ended, tunnel_to
from h2.errors import ErrorCodes
from paths import drop

from lab import Lab, apps, hbone
from lab.model import Authorization, Match
from lab.proxy import Environment
from lab.redirection import HBONE_PORT, OUTBOUND_PORT, PLAINTEXT_PORT

pytestmark = pytest.mark.one_proxy


class Inbound:
    """A pod of the proxy's that echoes."""

    def __init__(self, lab: Lab, env: Environment | None = None) -> None:
        self.node = lab.node("a", env)
        self.server = self.node.pod("server")
        self.echo = self.server.serve(ECHO_PORT)
        self.authority = apps.authority(self.server.at(ECHO_PORT))


@both_families
def test_a_request_gets_200_with_baggage_and_then_carries_bytes(lab: Lab, ipv6: bool) -> None:
    server = Inbound(lab).server
    tunnel = tunnel_to(lab, server, ipv6=ipv6)

    stream = tunnel.connect(apps.authority(server.at(ECHO_PORT, ipv6)))

    assert stream.status == 200
    assert stream.headers["baggage"] == (
        "k8s.cluster.name=Kubernetes,k8s.namespace.name=default,"
        "k8s.deployment.name=server,service.name=server,service.version=v1"
    )
    assert (tunnel.tls.version(), tunnel.tls.selected_alpn_protocol()) == ("TLSv1.3", "h2")
    assert tunnel.peer_identity == server.identity
    sent = apps.in_background(lambda: apps.send_checksummed(stream, 8 << 20))
    assert apps.receive_checksummed(stream) == sent.result()


@pytest.mark.one_engine
def test_response_baggage_can_be_switched_off(lab: Lab) -> None:
    inbound = Inbound(lab, {"ENABLE_RESPONSE_BAGGAGE": "false"})

    stream = tunnel_to(lab, inbound.server).connect(inbound.authority)

    assert stream.status == 200
    assert "baggage" not in stream.headers


def test_each_refusal_has_its_status_and_leaves_the_tunnel_usable(lab: Lab) -> None:
    inbound = Inbound(lab)
    ip, other = inbound.server.ipv4, inbound.node.pod("other")
    others_echo = other.serve(ECHO_PORT)
    service = lab.service("web", {80: ECHO_PORT}, inbound.server)
    lab.xds.apply(Authorization("no", "DENY", [Match(destination_ports=[22])]))
    tunnel = tunnel_to(lab, inbound.server)
    expected = {
        ip: 400,
        f"{other.ipv4}:{ECHO_PORT}": 400,
        f"127.0.0.1:{ECHO_PORT}": 400,
        f"{ip}:22": 401,
        f"{ip}:9": 503,
        **{f"{ip}:{port}": 503 for port in (OUTBOUND_PORT, PLAINTEXT_PORT, HBONE_PORT)},
        "unknown.default.svc.cluster.local:80": 503,
        f"{service.host}:81": 503,
    }

    streams = {authority: tunnel.connect(authority) for authority in expected}
    get = {":method": "GET", ":scheme": "https", ":path": "/", ":authority": inbound.authority}

    assert {authority: stream.status for authority, stream in streams.items()} == expected
    assert all(has_ended(stream) for stream in streams.values())
    assert tunnel.request(list(get.items())).status == 400
    assert not inbound.echo.peers + others_echo.peers
    assert tunnel.connect(f"{service.host}:80").status == 200


@pytest.mark.culvert_only
def test_a_503_says_why_the_application_was_not_reached(lab: Lab) -> None:
    server = Inbound(lab).server
    server.namespace.nft(
        "table inet faults { chain rejects { type filter hook input priority 0;"
        " tcp dport 9000 reject with icmpx host-unreachable; }; }"
    )
    tunnel = tunnel_to(lab, server)

    for port, cause in ((9, "connection_refused"), (9000, "destination_unavailable")):
        stream = tunnel.connect(apps.authority(server.at(port)))
        assert (stream.status, stream.headers["proxy-status"]) == (503, f"culvert;error={cause}")


@pytest.mark.culvert_only
@pytest.mark.one_engine
@pytest.mark.slow
def test_an_application_that_never_answers_gets_its_client_a_503(lab: Lab) -> None:
    server = Inbound(lab).server
    drop(server, "tcp dport 9000")

    stream = tunnel_to(lab, server).connect(apps.authority(server.at(9000)))

    assert stream.status == 503
    assert stream.headers["proxy-status"] == "culvert;error=connection_timeout"


@pytest.mark.one_engine
def test_the_source_is_the_tunnels_peer_whatever_the_headers_claim(lab: Lab) -> None:
    inbound, peer = Inbound(lab), lab.pod("peer")
    lab.xds.apply(Authorization("trusted", "DENY", [Match(source_ips=["10.9.9.9"])]))
    tunnel = hbone.dial(peer, inbound.server.at(HBONE_PORT), lab.authority.issue(peer.identity))
    claims = {
        "forwarded": 'for="10.9.9.9:1"',
        "baggage": "=,,k8s.namespace.name",
        "traceparent": "x",
    }

    stream = tunnel.connect(inbound.authority, claims)

    assert stream.status == 200
    assert apps.round_trip(stream)
    assert [ip for ip, _ in inbound.echo.peers] == [peer.ipv4]


def test_bytes_sent_ahead_of_the_answer_are_delivered(lab: Lab) -> None:
    inbound = Inbound(lab)
    stream = tunnel_to(lab, inbound.server).connect(inbound.authority)

    stream.sendall(b"early")
    stream.shutdown()

    assert stream.status == 200
    assert apps.read_to_end(stream) == b"early"


@pytest.mark.one_engine
def test_tls_12_is_refused_and_a_client_with_no_alpn_is_not(lab: Lab) -> None:
    inbound, peer = Inbound(lab), lab.pod("peer")
    address, credentials = inbound.server.at(HBONE_PORT), lab.authority.issue(peer.identity)
    old, terse = hbone.tls_context(credentials), hbone.tls_context(credentials)
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
    terse.set_alpn_protocols([])

    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        hbone.dial(peer, address, old)
    assert hbone.dial(peer, address, terse).connect(inbound.authority).status == 200


@pytest.mark.culvert_only
def test_a_client_that_never_finishes_its_handshake_is_dropped(lab: Lab) -> None:
    inbound = Inbound(lab, {"CULVERT_CONNECT_TIMEOUT": "300ms"})

    assert has_ended(lab.host("mute").connect(inbound.server.at(HBONE_PORT)))


@pytest.mark.culvert_only
@pytest.mark.one_engine
def test_trailers_reset_a_connected_stream_and_are_no_clean_end(lab: Lab) -> None:
    server = lab.node("a").pod("server")
    with server.listen(ECHO_PORT) as listener:
        stream = tunnel_to(lab, server).connect(apps.authority(server.at(ECHO_PORT)))
        app = server.accept(listener)
    assert stream.status == 200

    stream.tunnel.act(lambda h: h.send_headers(stream.id, [("x-done", "1")], end_stream=True))

    assert stream.wait_reset() == ErrorCodes.PROTOCOL_ERROR
    with pytest.raises(ConnectionResetError):
        app.recv(1)
