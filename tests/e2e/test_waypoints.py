"""Traffic for a Service or a pod that has a waypoint."""

import dataclasses
import ipaddress
import socket
import struct

import pytest
from common import ECHO_PORT, Mesh, echoes, greeting, tunnel_to
from fake_pods import HbonePod, answers, plain_pod
from transfers import DEFAULT_STREAM_WINDOW

from lab import Lab, Pod, apps, hbone
from lab.apps import Address
from lab.model import (
    ApplicationTunnel,
    Authorization,
    Gateway,
    LoadBalancing,
    Match,
    NamespacedHostname,
    WeightedWaypoint,
)
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream, Tunnel

SANDWICH_PORT = 15088
PROXY_SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
IDENTITY_TLV, HOSTNAME_TLV = 0xD0, 0xD1


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_waypoint_is_found_by_address_or_name_and_told_the_target(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    waypoint, server = HbonePod(lab, "waypoint"), plain_pod(lab, "server")
    front = lab.service("front", {443: HBONE_PORT}, waypoint.pod)
    # Like a ServiceEntry's, this record has a name and an address.
    named = HbonePod(lab, "named", hostname="waypoint.example.com")
    references = [
        (waypoint, waypoint.gateway),
        (waypoint, Gateway(front.at(443)[0], 443)),
        (waypoint, Gateway(NamespacedHostname("default", front.host), 443)),
        (named, Gateway(NamespacedHostname("default", "waypoint.example.com"))),
    ]
    for number, (expected, reference) in enumerate(references):
        service = lab.service(f"service{number}", {80: ECHO_PORT}, server, waypoint=reference)
        server.update(waypoint=reference)
        # The Service does not list port 81, but that is for the waypoint to decide.
        for target in (service.at(80), service.at(81, ipv6=True), server.at(ECHO_PORT, ipv6=True)):
            assert greeting(client, target) == expected.pod.name, (reference, target)
            assert expected.authorities[-1] == apps.authority(target)

    assert {tunnel.peer_identity for tunnel in waypoint.server.tunnels} == {client.identity}


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_only_the_waypoint_of_what_was_dialled_is_used(lab: Lab) -> None:
    node = lab.node("a")
    waypoint, server = HbonePod(lab, "waypoint"), plain_pod(lab, "server")
    client = node.pod("client", waypoint=waypoint.gateway)
    guarded = lab.service("guarded", {80: ECHO_PORT}, server, waypoint=waypoint.gateway)
    unguarded = lab.service("unguarded", {80: ECHO_PORT}, server)
    external = lab.service(
        "external",
        {80: 80},
        waypoint=waypoint.gateway,
        load_balancing=LoadBalancing(mode="PASSTHROUGH"),
    )

    assert greeting(client, server.at(ECHO_PORT)) == "server"  # Not the client's, nor a Service's.
    assert greeting(client, external.at(80)) == "waypoint"
    assert greeting(client, guarded.at(80)) == "waypoint"
    assert waypoint.server.streams[-1].headers["forwarded"].endswith(f";host={guarded.host}")

    server.update(waypoint=waypoint.gateway)
    assert greeting(client, server.at(ECHO_PORT)) == "waypoint"
    assert greeting(client, unguarded.at(80)) == "server"  # Not the endpoint's.


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_weights_share_connections_between_waypoints(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    primary, *weighted = (HbonePod(lab, name) for name in ("primary", "first", "second"))
    service = lab.service("web", {80: ECHO_PORT}, waypoint=primary.gateway)

    def set_weights(*weights: int) -> None:
        shares = [WeightedWaypoint(w.gateway, n) for w, n in zip(weighted, weights, strict=True)]
        lab.xds.apply(dataclasses.replace(service, weighted_waypoints=shares))

    set_weights(75, 25)
    seen = answers(client, service.at(80), 100)
    assert seen.keys() == {"first", "second"}
    assert seen["first"] > 50  # Wrong by chance less than once in ten million runs.

    set_weights(0, 100)
    assert answers(client, service.at(80)).keys() == {"second"}
    set_weights(0, 0)
    assert answers(client, service.at(80)).keys() == {"primary"}


def test_a_waypoint_carries_traffic_on_under_its_own_identity(mesh: Mesh) -> None:
    lab, waypoint = mesh.lab, mesh.lab.pod("waypoint")
    hbone.Waypoint(
        waypoint, lab.authority.issue(waypoint.identity), lambda _: mesh.server.at(ECHO_PORT)
    )
    lab.xds.apply(Authorization("waypoint", "ALLOW", [Match(principals=[waypoint.principal])]))
    service = lab.service("web", {80: ECHO_PORT}, mesh.server, waypoint=Gateway(waypoint.ipv4))

    assert echoes(mesh.client, service.at(80))
    assert [ip for ip, _ in mesh.echo.peers] == [waypoint.ipv4]
    assert not mesh.works()  # Going round it is refused.
    line = mesh.a.proxy.wait_access(dst_hbone_addr=apps.authority(service.at(80)))
    assert (line["dst.identity"], line["dst.service"]) == (waypoint.identity, service.host)


@pytest.mark.one_proxy
def test_an_impostor_at_the_waypoints_address_gets_no_request(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    server = lab.pod("server", tunnel_protocol="NONE")
    echo = server.serve(ECHO_PORT)
    waypoint = lab.pod("waypoint")
    # Not even the target's identity, which its Service vouches for, will do for this hop.
    impostor = hbone.HboneServer(waypoint, lab.authority.issue(server.identity))
    service = lab.service(
        "web",
        {80: ECHO_PORT},
        server,
        waypoint=Gateway(waypoint.ipv4),
        subject_alt_names=[server.identity],
    )

    assert not echoes(client, service.at(80))
    assert (impostor.streams, echo.peers) == ([], [])


@pytest.mark.one_proxy
def test_a_waypoint_may_send_a_whole_window_unasked(lab: Lab) -> None:
    """When its server closes, Envoy drops whatever the stream's window has no room for."""
    client, waypoint = lab.node("a").pod("client"), HbonePod(lab, "waypoint", Stream.respond)
    service = lab.service("web", {80: ECHO_PORT}, waypoint=waypoint.gateway)

    with client.connect(service.at(80)) as connection:
        connection.sendall(b"request")
        stream = waypoint.server.wait_stream()
        stream.tunnel.wait_for(lambda: stream.unread)
        window = stream.tunnel.act(lambda session: session.local_flow_control_window(stream.id))

    assert window >= DEFAULT_STREAM_WINDOW


def test_a_sandwiched_waypoint_receives_plain_tcp_and_dials_on(mesh: Mesh) -> None:
    waypoint = mesh.b.pod("waypoint", application_tunnel=ApplicationTunnel("NONE", SANDWICH_PORT))
    mesh.server.update(waypoint=Gateway(waypoint.ipv4))

    def forward(connection: socket.socket) -> None:
        # Its own proxy knows it for the server's waypoint, and does not send this back to it.
        with waypoint.connect(mesh.server.at(ECHO_PORT)) as onward:
            apps.in_background(lambda: apps.copy(connection, onward))
            apps.copy(onward, connection)

    application = waypoint.serve(SANDWICH_PORT, forward)

    assert mesh.works()
    assert [ip for ip, _ in application.peers] == [mesh.client.ipv4]
    assert [ip for ip, _ in mesh.echo.peers] == [waypoint.ipv4]


def proxy_header(source: Address, destination: Address, tlvs: dict[int, str]) -> bytes:
    """Version 2 of the PROXY protocol, for TCP."""
    ips = b"".join(ipaddress.ip_address(ip).packed for ip, _ in (source, destination))
    body = ips + struct.pack("!HH", source[1], destination[1])
    for kind, value in tlvs.items():
        body += struct.pack("!BH", kind, len(value)) + value.encode()
    family = 0x21 if ":" in source[0] else 0x11
    return PROXY_SIGNATURE + struct.pack("!BBH", 0x21, family, len(body)) + body


def proxy_protocol_waypoint(lab: Lab) -> Pod:
    """A sandwiched waypoint whose application, on loopback only, echoes all that it is sent."""
    tunnel = ApplicationTunnel("PROXY", SANDWICH_PORT)
    waypoint = lab.nodes[-1].pod("waypoint", application_tunnel=tunnel)
    for loopback in ("127.0.0.1", "::1"):
        waypoint.serve(SANDWICH_PORT, ip=loopback)
    return waypoint


def send_through(lab: Lab, caller: Pod, waypoint: Address, authority: str) -> tuple[Address, bytes]:
    """The source address of a new tunnel, and what the waypoint's application gets through it."""
    connection = caller.connect(waypoint)
    context = hbone.tls_context(lab.authority.issue(caller.identity))
    stream = Tunnel(connection, context).connect(authority)
    assert stream.status == 200
    stream.sendall(b"payload")
    stream.shutdown()
    return connection.getsockname()[:2], apps.read_to_end(stream)


def test_a_proxy_protocol_waypoint_is_told_source_target_and_identity(lab: Lab) -> None:
    a, _ = lab.node("a"), lab.node("b")
    client, caller, waypoint = a.pod("client"), lab.pod("caller"), proxy_protocol_waypoint(lab)
    front = lab.service("front", {}, waypoint)  # With an application tunnel it needs no port.
    reference = Gateway(NamespacedHostname("default", front.host))
    service = lab.service("web", {80: ECHO_PORT}, waypoint=reference)

    for ipv6 in (False, True):
        target = service.at(80, ipv6)
        source, got = send_through(
            lab, caller, waypoint.at(HBONE_PORT, ipv6), apps.authority(target)
        )
        assert got == proxy_header(source, target, {IDENTITY_TLV: caller.identity}) + b"payload"

    with client.connect(service.at(80)) as connection:
        connection.sendall(b"payload")
        connection.shutdown(socket.SHUT_WR)
        got = apps.read_to_end(connection)
    source = client.at(int.from_bytes(got[24:26]))  # The tunnel's port, which the proxy chose.
    assert got == proxy_header(source, service.at(80), {IDENTITY_TLV: client.identity}) + b"payload"


@pytest.mark.culvert_only
def test_a_proxy_header_names_the_service_and_spans_families(lab: Lab) -> None:
    lab.node("a")
    caller, waypoint = lab.pod("caller"), proxy_protocol_waypoint(lab)
    service = lab.service("web", {80: ECHO_PORT}, waypoint=Gateway(waypoint.ipv4))
    identity = {IDENTITY_TLV: caller.identity}

    source, got = send_through(lab, caller, waypoint.at(HBONE_PORT), f"{service.host}:80")
    tlvs = identity | {HOSTNAME_TLV: service.host}
    assert got == proxy_header(source, service.at(80), tlvs) + b"payload"

    target = service.at(80, ipv6=True)
    (ip, port), got = send_through(lab, caller, waypoint.at(HBONE_PORT), apps.authority(target))
    assert got == proxy_header((f"::ffff:{ip}", port), target, identity) + b"payload"


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_waypoint_takes_only_the_addresses_attached_to_it(lab: Lab) -> None:
    waypoint = lab.node("a").pod("waypoint")
    waypoint.serve(ECHO_PORT, apps.greeter("waypoint"))
    attached = plain_pod(lab, "attached", waypoint=Gateway(waypoint.ipv4))
    stranger = plain_pod(lab, "stranger")
    tunnel = tunnel_to(lab, waypoint)

    accepted = tunnel.connect(apps.authority(attached.at(ECHO_PORT)))
    assert accepted.status == 200
    assert apps.read_to_end(accepted) == b"waypoint"  # Never the authority's own address.
    assert tunnel.connect(apps.authority(stranger.at(ECHO_PORT))).status == 400
