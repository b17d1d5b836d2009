"""One step past each limit of docs/limits.md is refused and counted, and harms no other pod."""

from collections.abc import Callable

import pytest
from common import ECHO_PORT, has_ended, tunnel_to
from h2.errors import ErrorCodes
from hyperframe import frame
from overload import Site, overloading
from paths import NEVER, NO_PINGS, is_reset
from resolver import PORT, addresses_in, datagram_socket, query_for

from lab import Lab, apps, hbone, wait_until
from lab.proxy import METRICS_PORT
from lab.redirection import DNS_PORT, HBONE_PORT
from lab.tunnel import Stream, Tunnel

pytestmark = pytest.mark.culvert_only

FIELD_OVERHEAD_BYTES = 32  # RFC 9113, section 6.5.2.

Opener = Callable[[], Stream]  # Each call gives a working stream on a new tunnel.


def as_client(site: Site) -> Opener:
    peer = site.lab.pod("peer")
    credentials = site.lab.authority.issue(peer.identity)

    def open_stream() -> Stream:
        tunnel = hbone.dial(peer, site.target.at(HBONE_PORT), credentials)
        stream = tunnel.connect(apps.authority(site.target.at(ECHO_PORT)))
        assert stream.status == 200
        return stream

    return open_stream


def as_server(site: Site) -> Opener:
    peer = site.lab.pod("peer")
    server = hbone.HboneServer(peer, site.lab.authority.issue(peer.identity), max_streams=1)
    held = []

    def open_stream() -> Stream:
        held.append(site.target.connect(peer.at(ECHO_PORT)))
        assert apps.round_trip(held[-1])
        return server.streams[-1]

    return open_stream


def pings(count: int, _stream: int) -> bytes:
    return bytes(count * frame.PingFrame().serialize())


def settings(count: int, _stream: int) -> bytes:
    return bytes(count * frame.SettingsFrame().serialize())


def entries_of_settings(count: int, _stream: int) -> bytes:
    return bytes(frame.SettingsFrame(settings={0x80 + n: 0 for n in range(count)}).serialize())


def empty_frames(count: int, stream: int) -> bytes:
    return bytes(count * frame.DataFrame(stream).serialize())


def continuations(count: int, stream: int) -> bytes:
    no_table = b"\x20"  # The update that the proxy's settings call for (RFC 7541, section 4.2).
    return bytes(
        frame.HeadersFrame(stream, no_table, flags=["END_STREAM"]).serialize()
        + (count - 1) * frame.ContinuationFrame(stream).serialize()
        + frame.ContinuationFrame(stream, flags=["END_HEADERS"]).serialize()
    )


# Each fits one TLS record, so no time passes within it. The set-up and the scenario's own PING
# take a few of the tokens of the first two.
FLOODS = [
    ("pings", pings, 499, 501),
    ("settings", settings, 98, 101),
    ("settings", entries_of_settings, 32, 33),
    ("empty_frames", empty_frames, 1000, 1001),
    ("continuations", continuations, 8, 9),
]


@pytest.mark.parametrize("side", [as_client, as_server])
def test_a_flood_of_frames_ends_its_tunnel(lab: Lab, side: Callable[[Site], Opener]) -> None:
    with overloading(lab, NO_PINGS) as site:
        open_stream = side(site)
        for limit, frames, within, beyond in FLOODS:
            before = site.reached(limit)
            compliant, flooding = open_stream(), open_stream()
            assert compliant.tunnel is not flooding.tunnel

            compliant.tunnel.send_raw(frames(within, compliant.id))
            flooding.tunnel.send_raw(frames(beyond, flooding.id))

            compliant.tunnel.ping()
            flooding.tunnel.wait_closed()
            assert site.reached(limit) == before + 1, frames
            if frames is not continuations:
                assert flooding.tunnel.goaways == [ErrorCodes.ENHANCE_YOUR_CALM], frames
            compliant.tunnel.close()
            compliant.tunnel.wait_closed()


@pytest.mark.parametrize("side", [as_client, as_server])
def test_a_malformed_frame_behind_a_flood_ends_only_that_tunnel(
    lab: Lab, side: Callable[[Site], Opener]
) -> None:
    short_ping = b"\0\0\x07\x06" + bytes(5 + 7)
    with overloading(lab, NO_PINGS) as site:
        open_stream = side(site)
        for _, frames, _, beyond in FLOODS:
            flooding = open_stream()

            flooding.tunnel.send_raw(frames(beyond, flooding.id) + short_ping)

            flooding.tunnel.wait_closed()
            site.check_neighbours()


@pytest.mark.one_engine
@pytest.mark.parametrize("side", [as_client, as_server])
def test_priority_on_stream_zero_ends_its_tunnel(lab: Lab, side: Callable[[Site], Opener]) -> None:
    with overloading(lab) as site:
        tunnel = side(site)().tunnel

        tunnel.send_raw(b"\0\0\x05\x02" + bytes(5) + b"\0\0\0\x01\x10")

        with pytest.raises(ConnectionResetError):
            tunnel.ping()
        assert tunnel.goaways == [ErrorCodes.PROTOCOL_ERROR]


def test_a_flood_of_resets_ends_its_tunnel(lab: Lab) -> None:
    with overloading(lab) as site:
        stream = as_client(site)()
        reset = frame.RstStreamFrame(stream.id, ErrorCodes.CANCEL).serialize()

        stream.tunnel.send_raw(100_000 * reset)
        stream.tunnel.ping()
        assert site.reached("resets") == 0
        stream.tunnel.send_raw(1_000_000 * reset)  # Well ahead of what the seconds give back.

        stream.tunnel.wait_closed()
        assert site.reached("resets") == 1


def test_a_stream_too_many_ends_its_tunnel(lab: Lab) -> None:
    with overloading(lab) as site, site.target.listen(9000):
        tunnel, authority = tunnel_to(lab, site.target), apps.authority(site.target.at(9000))
        assert all(tunnel.connect(authority).status == 200 for _ in range(200))

        tunnel.act(lambda session: session.remote_settings.update({3: 201}))
        tunnel.act(lambda session: session.remote_settings.acknowledge())
        tunnel.connect(authority)

        tunnel.wait_closed()
        assert tunnel.goaways == [ErrorCodes.PROTOCOL_ERROR]
        assert site.reached("streams") == 1


def padding(total: int, others: dict[str, str]) -> dict[str, str]:
    """Headers that bring `others` to `total` bytes. Python is slow to encode one long one."""
    added = {f"x-{number}": "a" * 950 for number in range(total // 1000 - 1)}
    fields = {**others, **added, "x-rest": ""}
    used = sum(len(name) + len(value) + FIELD_OVERHEAD_BYTES for name, value in fields.items())
    return {**added, "x-rest": "a" * (total - used)}


def test_a_request_that_is_a_byte_too_long_loses_only_its_stream(lab: Lab) -> None:
    with overloading(lab) as site:
        tunnel, authority = tunnel_to(lab, site.target), apps.authority(site.target.at(ECHO_PORT))
        request = {":method": "CONNECT", ":authority": authority}

        assert tunnel.connect(authority, padding(65_537, request)).wait_reset()
        assert tunnel.connect(authority, padding(65_536, request)).status == 200
        assert site.reached("header_size") == 1


def test_a_response_that_is_a_byte_too_long_loses_only_its_stream(lab: Lab) -> None:
    def answer(stream: Stream) -> None:
        _, size = apps.parse_authority(stream.headers[":authority"])
        stream.respond(200, padding(size, {":status": "200"}))
        apps.echo(stream)

    with overloading(lab) as site:
        peer = lab.pod("peer")
        server = hbone.HboneServer(peer, lab.authority.issue(peer.identity), answer)

        assert is_reset(site.target.connect(peer.at(16_385)))
        assert apps.round_trip(site.target.connect(peer.at(16_384)))
        assert (len(server.tunnels), site.reached("header_size")) == (1, 1)


def test_whatever_stays_unfinished_is_dropped(lab: Lab) -> None:
    with overloading(lab) as site:
        peer = lab.pod("peer")
        peer.serve(HBONE_PORT, apps.read_to_end)
        tls = hbone.tls_context(lab.authority.issue(peer.identity))
        no_hello = peer.connect(site.target.at(HBONE_PORT))
        no_answer = site.target.connect(peer.at(ECHO_PORT))
        half_a_query = site.target.connect(("127.0.0.1", DNS_PORT))
        half_a_query.sendall(b"\x00\x20\x00")

        with tls.wrap_socket(peer.connect(site.target.at(HBONE_PORT))) as no_preface:
            site.check_neighbours()
            site.wait_reached("handshake_time", 3)
            assert no_preface.recv(1024)  # Our own preface.
            assert has_ended(no_preface)

        assert all(map(has_ended, (no_hello, no_answer, half_a_query)))
        assert site.reached("dns_query_time") == 1


def test_a_flood_of_handshakes_makes_way_only_for_itself(lab: Lab) -> None:
    with overloading(lab, {"CULVERT_CONNECT_TIMEOUT": NEVER}) as site:
        peer, stranger = lab.pod("peer"), lab.host("stranger")
        slow = peer.connect(site.target.at(HBONE_PORT))
        site.proxy.wait_metric("culvert_tunnels_open", 2, direction="inbound")
        flood = [stranger.connect(site.target.at(HBONE_PORT)) for _ in range(511)]
        site.proxy.wait_metric("culvert_tunnels_open", 513, direction="inbound")
        assert site.reached("handshakes") == 0

        flood.append(stranger.connect(site.target.at(HBONE_PORT)))

        assert is_reset(flood[0])
        assert site.reached("handshakes") == 1
        oldest = Tunnel(slow, hbone.tls_context(lab.authority.issue(peer.identity)))
        for tunnel in (oldest, tunnel_to(lab, site.target, "newcomer")):
            assert tunnel.connect(apps.authority(site.target.at(ECHO_PORT))).status == 200


# These two race the proxy's own deadlines, which a very slow machine would let come first.
@pytest.mark.slow
def test_a_query_too_many_fails_at_once(lab: Lab) -> None:
    with overloading(lab) as site:
        mute = lab.host("mute")
        resolver, client = (datagram_socket(host, mute.ipv4) for host in (mute, site.target))
        resolver.bind(mute.at(PORT))
        query = query_for("www.example")

        for _ in range(1024 // 64):  # In batches that fit the sockets' buffers.
            for _ in range(64):
                client.sendto(query, mute.at(PORT))
            assert all(resolver.recv(512) for _ in range(64))
        assert site.reached("dns_queries") == 0
        client.sendto(query, mute.at(PORT))

        assert addresses_in(client.recv(512)) == ["SERVFAIL"]
        assert site.reached("dns_queries") == 1
        assert site.peak_mib() < 128


@pytest.mark.slow
def test_a_dns_connection_too_many_replaces_the_oldest(lab: Lab) -> None:
    with overloading(lab) as site:
        held = [site.target.connect(("127.0.0.1", DNS_PORT)) for _ in range(257)]

        assert has_ended(held[0])
        assert site.reached("dns_connections") == 1
        assert site.peak_mib() < 128


@pytest.mark.one_engine
def test_clients_of_the_proxys_own_ports_are_limited(lab: Lab) -> None:
    counter = "culvert_admin_limits_reached_total"
    with overloading(lab) as site:
        proxy, address = site.proxy, ("127.0.0.1", METRICS_PORT)

        assert proxy.http(METRICS_PORT, "/metrics?" + "x" * 8000)[0] == 200
        assert proxy.http(METRICS_PORT, "/metrics?" + "x" * 8200)[0] == 431
        assert has_ended(proxy.host.connect(address))

        def crowd_in() -> float:
            held = [proxy.host.connect(address) for _ in range(65)]
            assert has_ended(held[0])
            return proxy.metrics().total(counter, limit="connections")

        wait_until(crowd_in, "a client to make way")
        assert proxy.metrics().total(counter, limit="request_size") == 1
        assert proxy.metrics().total(counter, limit="request_time") >= 1
