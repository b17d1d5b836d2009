"""Garbage from a pod, a peer, the control plane or the node agent harms no other connection."""

import contextlib
import dataclasses
import random
import socket
from collections.abc import Iterator

import pytest
from common import ECHO_PORT, Mesh, echoes, has_ended, tunnel_to
from hyperframe import frame

from lab import Host, agent, apps, protos, wait_until
from lab.apps import Address
from lab.model import (
    ADDRESS_TYPE,
    AUTHORIZATION_TYPE,
    LoadBalancing,
    RawResource,
    Resource,
    Service,
    Workload,
)
from lab.proxy import ADMIN_PORT, METRICS_PORT, READINESS_PORT
from lab.redirection import DNS_PORT, HBONE_PORT, OUTBOUND_PORT, PLAINTEXT_PORT

NOISE = [
    b"",
    b"\x00",
    b"GET / HTTP/9.9\r\n" + b"x" * 20_000,
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"\x16\x03\x01\x02\x00\x01\xff\xff\xff",  # A TLS hello that promises 16 MiB.
    b"\x17\x03\x03\xff\xff" + bytes(1000),  # A record longer than TLS allows.
    *(random.Random(size).randbytes(size) for size in (5, 300, 60_000)),
]


@pytest.fixture
def bystanders(mesh: Mesh) -> Iterator[None]:
    """An open connection must outlive the scenario, and a new one must work after it."""
    held = mesh.connect()
    yield
    assert apps.round_trip(held)
    assert mesh.works()


pytestmark = pytest.mark.usefixtures("bystanders")


def pour(host: Host, address: Address) -> None:
    """Sends each input on a connection of its own, and waits for the proxy to close it."""
    for noise in NOISE:
        with host.connect(address) as connection:
            with contextlib.suppress(OSError):
                connection.sendall(noise)
                connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionError):
                apps.read_to_end(connection)


def test_noise_on_a_pods_ports_reaches_no_application(mesh: Mesh) -> None:
    outside = mesh.lab.host("outside")
    for port in (OUTBOUND_PORT, PLAINTEXT_PORT, HBONE_PORT):
        pour(outside, mesh.server.at(port))
        pour(mesh.server, ("127.0.0.1", port))
        pour(mesh.server, mesh.server.at(port))
        pour(mesh.client, mesh.server.at(port))
    pour(mesh.server, ("127.0.0.1", DNS_PORT))
    datagrams = mesh.server.open_socket(kind=socket.SOCK_DGRAM)
    for noise in NOISE:
        datagrams.sendto(noise, ("127.0.0.1", DNS_PORT))

    assert len(mesh.echo.peers) == 1  # The bystander.


@pytest.mark.one_engine
def test_noise_on_the_proxys_own_ports_leaves_them_answering(mesh: Mesh) -> None:
    proxy = mesh.b.proxy
    proxy.wait_ready()
    for port in (ADMIN_PORT, METRICS_PORT, READINESS_PORT):
        pour(proxy.host, ("127.0.0.1", port))

    assert proxy.readiness() == "ready\n"
    assert proxy.http(ADMIN_PORT, "/config_dump")[0] == 200
    assert proxy.metrics().total("istio_tcp_connections_opened_total") == 1


def test_a_broken_http2_session_ends_only_its_own_tunnel(mesh: Mesh) -> None:
    violations = [
        b"\x00\x00\x01\x00\x00\x00\x00\x00\x00x",  # DATA on stream 0.
        b"\x00\x00\x03\x06\x00\x00\x00\x00\x00abc",  # A PING of the wrong length.
        b"\xff\xff\xff\x00\x00\x00\x00\x00\x01" + bytes(100),  # Over any frame size allowed.
        frame.HeadersFrame(3, b"\xff" * 20, flags=["END_HEADERS"]).serialize(),
        frame.ContinuationFrame(1, b"", flags=["END_HEADERS"]).serialize(),
        frame.WindowUpdateFrame(0, window_increment=2**31 - 1).serialize(),
    ]
    for number, violation in enumerate(violations):
        tunnel = tunnel_to(mesh.lab, mesh.server, f"peer{number}")
        stream = tunnel.connect(apps.authority(mesh.server.at(ECHO_PORT)))
        assert stream.status == 200

        tunnel.send_raw(violation)

        assert has_ended(stream), violation
        tunnel.wait_closed()


def test_a_forged_record_ends_only_its_own_tunnel(mesh: Mesh) -> None:
    tunnel = tunnel_to(mesh.lab, mesh.server)
    listener = mesh.server.listen(9000)
    assert tunnel.connect(apps.authority(mesh.server.at(9000))).status == 200
    application = mesh.server.accept(listener)

    tunnel.send_ciphertext(b"\x17\x03\x03\x00\x40" + random.Random(0).randbytes(0x40))

    tunnel.wait_closed()
    assert has_ended(application)


def address(name: str, **fields: object) -> RawResource:
    return RawResource(ADDRESS_TYPE, name, protos.encode("istio.workload.Address", **fields))


def malformed_resources() -> list[Resource]:
    no_scope = LoadBalancing(["UNSPECIFIED_SCOPE"], "FAILOVER")
    strange_action = protos.encode(
        "istio.security.Authorization", name="x", namespace="other", scope="NAMESPACE", action=9
    )
    return [
        RawResource(ADDRESS_TYPE, "no-body", None),
        RawResource(ADDRESS_TYPE, "undecodable", b"\x0a\xff"),
        RawResource(ADDRESS_TYPE, "empty", b""),
        address("short-ip", workload={"uid": "short-ip", "addresses": [b"\x01\x02\x03"]}),
        address("nowhere", workload={"uid": "nowhere", "waypoint": {"hbone_mtls_port": 1}}),
        Workload("legacy", tunnel_protocol="LEGACY_ISTIO_MTLS"),
        Workload("no-slash", services={"no-slash": {80: 80}}),
        Service("long-prefix", addresses=["10.96.9.0/33"]),
        Service("no-scope", load_balancing=no_scope),
        RawResource(AUTHORIZATION_TYPE, "other/undecodable", b"\x0a\xff"),
        RawResource(AUTHORIZATION_TYPE, "other/x", strange_action),
    ]


@pytest.mark.one_engine
def test_a_malformed_resource_is_rejected_by_name(mesh: Mesh) -> None:
    for resource in malformed_resources():
        errors = [reply.error or "" for reply in mesh.lab.xds.offer(resource)]

        assert [resource.key in error for error in errors] == [True, True], (resource, errors)
        assert mesh.works(), resource


@pytest.mark.one_engine
def test_a_rejected_update_keeps_its_predecessor_and_applies_its_neighbours(mesh: Mesh) -> None:
    broken = dataclasses.replace(mesh.server.workload, tunnel_protocol="LEGACY_ISTIO_MTLS")
    service = Service("web", addresses=["10.96.9.9"], ports={80: ECHO_PORT})
    mesh.server.join(service)

    assert all(reply.error for reply in mesh.lab.xds.offer(broken, service))
    assert echoes(mesh.client, service.at(80))


ADD = agent.request("add", uid="x", workload_info={"name": "x", "namespace": "default"})


def slip(packet: bytes, descriptors: int, name: str, ztunnel_differs: bool = False) -> object:
    marks = [pytest.mark.culvert_only] if ztunnel_differs else []
    return pytest.param(packet, descriptors, id=name, marks=marks)


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("packet", "descriptors"),
    [
        slip(b"\x0a\xff", 0, "undecodable"),
        slip(b"\x7a\x00", 0, "unknown_payload"),
        slip(agent.request("del", uid="x" * 2000), 0, "oversized"),
        slip(ADD, 0, "add_without_descriptor"),
        slip(ADD, 2, "add_with_two_descriptors"),
        slip(agent.request("del", uid="x"), 1, "del_with_descriptor"),
        slip(ADD, 5, "add_with_five_descriptors", ztunnel_differs=True),
        slip(agent.request("add", uid="x"), 1, "add_without_info", ztunnel_differs=True),
        slip(agent.request("keep", uid="x"), 0, "keep_after_snapshot", ztunnel_differs=True),
        slip(agent.request("snapshot_sent"), 0, "second_snapshot", ztunnel_differs=True),
    ],
)
def test_a_malformed_zds_message_is_refused_and_leaks_nothing(
    mesh: Mesh, packet: bytes, descriptors: int
) -> None:
    spare = mesh.lab.host("spare").namespace

    assert mesh.b.agent.session().send(packet, [spare.fd] * descriptors)

    name = spare.name
    wait_until(lambda: name not in mesh.b.proxy.descriptors(), "the descriptors to be closed")
    mesh.b.agent.restart()
    newcomer = mesh.b.pod("newcomer")
    newcomer.serve(ECHO_PORT)
    assert echoes(mesh.client, newcomer.at(ECHO_PORT))
