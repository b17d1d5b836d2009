"""Connections that need a lookup: to workloads addressed by hostname, and through SOCKS5."""

import socket

import pytest
from common import ECHO_PORT, ONE_WORKER, Mesh, echoes, has_ended
from resolver import Resolver

from lab import Host, Lab, apps
from lab.model import Service, Workload
from lab.redirection import OUTBOUND_PORT

SOCKS5_LISTENER = ("127.0.0.1", 15080)
SUCCEEDED, HOST_UNREACHABLE = 0, 4


def service_for(lab: Lab, hostname: str, port: int = ECHO_PORT) -> Service:
    """A service like that of a ServiceEntry with `resolution: DNS`."""
    service = lab.service("outside", {80: port})
    lab.xds.apply(Workload("entry", hostname=hostname, tunnel_protocol="NONE").joining(service))
    return service


def through_socks5(client: Host, name: str, port: int) -> tuple[socket.socket, int]:
    """A connection to `name`, and the code of the proxy's reply."""
    connection = client.connect(SOCKS5_LISTENER)
    connection.sendall(b"\x05\x01\x00")
    assert apps.read_exactly(connection, 2) == b"\x05\x00"
    connection.sendall(bytes([5, 1, 0, 3, len(name)]) + name.encode() + port.to_bytes(2))
    return connection, apps.read_exactly(connection, 10)[1]


@pytest.mark.one_proxy
def test_a_hostname_workload_is_looked_up_by_the_proxy_for_each_connection(lab: Lab) -> None:
    node, site = lab.node("a", ONE_WORKER), lab.host("site")
    client, server = node.pod("client"), site.serve(ECHO_PORT)
    resolver = Resolver(lab.outer, {"db.example": site.addresses})
    service = service_for(lab, "db.example")

    assert echoes(client, service.at(80))
    assert echoes(client, service.at(80, ipv6=True))

    assert [ip for ip, _ in server.peers] == [client.ipv4, client.ipv6]
    # One query for each family: the second connection's lookup is served from the cache.
    assert [heard.source for heard in resolver.heard] == [node.proxy.host.ipv4] * 2
    counted = node.proxy.metrics().total("istio_on_demand_dns_total", hostname="db.example")
    assert counted == 2


@pytest.mark.culvert_only
@pytest.mark.parametrize("serving", [0, 1], ids=["same_family", "other_family"])
def test_a_hostnames_other_addresses_are_tried(lab: Lab, serving: int) -> None:
    node, site = lab.node("a", {"CULVERT_ENDPOINT_AVOID_TIME": "1h"}), lab.host("site")
    client, refusing = node.pod("client"), [lab.host(f"down-{n}").ipv4 for n in range(4)]
    site.serve(ECHO_PORT)
    Resolver(lab.outer, {"db.example": [*refusing, site.addresses[serving]]})
    service = service_for(lab, "db.example")

    assert all(echoes(client, service.at(80)) for _ in range(20))

    # An address that has failed is tried last, by every worker once it has heard.
    assert 1 <= node.proxy.metrics().total("culvert_endpoint_retries_total") <= 2 * len(refusing)


@pytest.mark.culvert_only
def test_a_hostnames_silent_address_leaves_time_for_the_next(lab: Lab) -> None:
    node, site = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": "6s"}), lab.host("site")
    client, silent = node.pod("client"), lab.host("silent")
    site.serve(ECHO_PORT)
    silent.namespace.nft(
        f"add table inet t; add chain inet t c {{ type filter hook input priority 0; }};"
        f" add rule inet t c tcp dport {ECHO_PORT} drop"
    )
    Resolver(lab.outer, {"db.example": [silent.ipv4, site.ipv6]})

    assert echoes(client, service_for(lab, "db.example").at(80))


@pytest.mark.culvert_only
def test_a_hostname_whose_addresses_all_refuse_fails_with_that_reason(lab: Lab) -> None:
    node = lab.node("a")
    client = node.pod("client")
    Resolver(lab.outer, {"db.example": [lab.host(f"down-{n}").ipv4 for n in range(2)]})
    with client.connect(service_for(lab, "db.example").at(80)) as connection:
        assert has_ended(connection)
    node.proxy.wait_access(error="Connection refused")


@pytest.mark.one_proxy
def test_a_hostname_that_does_not_exist_fails_closed_with_its_reason(lab: Lab) -> None:
    node = lab.node("a")
    client = node.pod("client")
    Resolver(lab.outer, {})
    with client.connect(service_for(lab, "gone.example").at(80)) as connection:
        assert has_ended(connection)
    node.proxy.wait_access(error="no ip addresses were resolved for workload")


@pytest.mark.culvert_only
def test_a_hostname_that_leads_to_the_proxys_own_port_is_refused(lab: Lab) -> None:
    node = lab.node("a")
    client = node.pod("client")
    Resolver(lab.outer, {"loop.example": ["127.0.0.1"]})
    with client.connect(service_for(lab, "loop.example", OUTBOUND_PORT).at(80)) as connection:
        assert has_ended(connection)
    node.proxy.wait_access(error="attempted recursive call to ourselves")


def test_socks5_resolves_names_of_the_mesh_and_of_the_outside(lab: Lab) -> None:
    mesh, site = Mesh(lab, {"UNSTABLE_ENABLE_SOCKS5": "true"}), lab.host("site")
    outside = site.serve(ECHO_PORT)
    lab.service("web", {80: ECHO_PORT}, mesh.server)
    resolver = Resolver(lab.outer, {"www.example": site.addresses})

    for name, port in (("web", 80), ("www.example", ECHO_PORT)):
        connection, code = through_socks5(mesh.client, name, port)
        assert code == SUCCEEDED
        assert apps.round_trip(connection)
    assert (len(mesh.echo.peers), len(outside.peers)) == (1, 1)
    assert [(h.name, h.source) for h in resolver.heard] == [("www.example", mesh.client.ipv4)]

    connection, code = through_socks5(mesh.client, "gone.example", 80)
    assert code == HOST_UNREACHABLE
    assert has_ended(connection)
