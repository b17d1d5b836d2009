"""The admin port's dump, and what istioctl makes of it."""

import base64
import json
import re
import ssl
from pathlib import Path
from typing import Any

import pytest
from common import ECHO_PORT, Mesh

from lab import Lab, large_mesh
from lab.model import (
    ApplicationTunnel,
    Authorization,
    Gateway,
    LoadBalancing,
    Locality,
    Match,
    NamespacedHostname,
    NetworkAddress,
    Service,
    WeightedWaypoint,
    Workload,
)
from lab.proxy import ADMIN_PORT, Proxy
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.one_engine

WAYPOINTS = Service("waypoints", "shop", ["10.96.9.9"], {HBONE_PORT: HBONE_PORT})
WAYPOINT = Gateway(NamespacedHostname("shop", WAYPOINTS.host))
ORNATE_SERVICE = Service(
    "ornate",
    "shop",
    ["10.96.9.1", NetworkAddress("fd00:96::9", "far"), "10.97.0.0/16"],
    {80: 8080, 443: 0},
    subject_alt_names=["spiffe://cluster.local/ns/shop/sa/cart"],
    waypoint=WAYPOINT,
    weighted_waypoints=[WeightedWaypoint(Gateway("10.96.9.9"), 3)],
    load_balancing=LoadBalancing(["NETWORK", "ZONE"], "FAILOVER", "ALLOW_ALL"),
    ip_families="DUAL",
    canonical=True,
    visibility="NAMESPACE",
)
ORNATE_WORKLOAD = Workload(
    "cart",
    "shop",
    ["10.244.9.1", "fd00:244::9"],
    network="far",
    trust_domain="example.org",
    service_account="cart",
    waypoint=WAYPOINT,
    network_gateway=Gateway(NetworkAddress("198.18.9.1", "far")),
    node="elsewhere",
    canonical_name="cart",
    canonical_revision="v2",
    workload_type="CRONJOB",
    workload_name="carts",
    native_tunnel=True,
    authorization_policies=["shop/ornate"],
    status="UNHEALTHY",
    cluster_id="second",
    hostname="cart.example",
    services={ORNATE_SERVICE.key: {443: 8443}},
    application_tunnel=ApplicationTunnel("PROXY", 15088),
    locality=Locality("eu", "a"),
    network_mode="HOST_NETWORK",
    capacity=4,
)
BARE_WORKLOAD = Workload("bare", "shop", tunnel_protocol="NONE", services={"shop/absent": {1: 2}})
ORNATE_MATCH = Match(
    namespaces=["a", "b*", "*c"],
    not_principals=["*"],
    service_accounts=["shop/cart"],
    not_source_ips=["10.0.0.0/8"],
    destination_ips=["fd00::1"],
    destination_ports=[80],
)
RECORDS = (
    WAYPOINTS,
    ORNATE_SERVICE,
    ORNATE_WORKLOAD,
    BARE_WORKLOAD,
    Authorization("ornate", "DENY", [ORNATE_MATCH, []], "shop", "WORKLOAD_SELECTOR", dry_run=True),
    Authorization("nothing", "ALLOW", namespace="shop"),
)


def dump(proxy: Proxy) -> dict[str, Any]:
    status, body = proxy.http(ADMIN_PORT, "/config_dump")
    assert status == 200
    return dict(json.loads(body))


def test_two_proxies_dump_the_same_mesh(mesh: Mesh) -> None:
    """With a peer on one node, this compares the two programs field by field."""
    mesh.lab.xds.apply(*RECORDS)
    first, second = dump(mesh.a.proxy), dump(mesh.b.proxy)
    assert first.keys() == second.keys()
    for key in ("workloads", "services", "policies", "stagedServices", "staticConfig"):
        assert first[key] == second[key]
    assert [it["name"] for it in first["workloads"]] == ["client", "server", "bare", "cart"]
    assert [it["name"] for it in first["services"]] == ["ornate", "waypoints"]
    assert [it["name"] for it in first["policies"]] == ["nothing", "ornate"]
    assert list(first["stagedServices"]) == ["shop/absent"]


def test_it_shows_a_pods_connections_and_certificate_but_no_key(mesh: Mesh) -> None:
    with mesh.connect() as connection:
        near, far = dump(mesh.a.proxy), dump(mesh.b.proxy)
        source = "{}:{}".format(*connection.getsockname())
    server = f"{mesh.server.ipv4}:{ECHO_PORT}"
    outbound = {
        "src": source,
        "originalDst": server,
        "actualDst": f"{mesh.server.ipv4}:{HBONE_PORT}",
        "protocol": "HBONE",
    }
    assert near["workloadState"] == {
        mesh.client.enrolment.uid: {
            "state": "Up",
            "info": {"name": "client", "namespace": "default", "serviceAccount": "client"},
            "connections": {"inbound": [], "outbound": [outbound]},
        }
    }
    (inbound,) = far["workloadState"][mesh.server.enrolment.uid]["connections"]["inbound"]
    assert inbound.pop("src").startswith(f"{mesh.client.ipv4}:")
    assert inbound == {"originalDst": None, "actualDst": server, "protocol": "HBONE"}

    (held,) = (it for it in near["certificates"] if it["identity"] == mesh.client.identity)
    assert held["state"] == "Available"
    for certificate in (held["certChain"][0], held["rootCerts"][0]):
        assert ssl.PEM_cert_to_DER_cert(base64.b64decode(certificate["pem"]).decode())
        assert certificate["serialNumber"].isdigit()
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", certificate["validFrom"])
        assert certificate["validFrom"] < certificate["expirationTime"]
    assert "PRIVATE KEY" not in json.dumps(near)


@pytest.mark.one_proxy
def test_a_dump_of_many_pieces_is_whole_and_sorted(lab: Lab) -> None:
    lab.xds.load(large_mesh.generate(2_000, 100))
    proxy = lab.node("a").proxy
    proxy.wait_ready()
    dumped = dump(proxy)
    uids = [workload["uid"] for workload in dumped["workloads"]]
    assert uids == sorted(set(uids))
    assert len(uids) == sum(len(service["endpoints"]) for service in dumped["services"]) == 2_000


@pytest.mark.needs("istioctl")
def test_istioctl_prints_every_table(mesh: Mesh, peers: dict[str, Path], tmp_path: Path) -> None:
    mesh.lab.xds.apply(*RECORDS)
    file = tmp_path / "dump.json"
    with mesh.connect():
        file.write_text(mesh.a.proxy.http(ADMIN_PORT, "/config_dump")[1])
    offline = mesh.lab.host("operator")
    rows = {
        "workloads": r"shop +cart +10\.244\.9\.1\S* +elsewhere +waypoints +HBONE",
        "services": r"shop +ornate +10\.96\.9\.1\S* +waypoints +0/1",
        "policies": r"shop +ornate +Deny +WorkloadSelector",
        "certificates": rf"{mesh.client.identity} +Leaf +Available +true",
        "connections": rf"client\.default +Outbound .* server\.default:{ECHO_PORT} +HBONE",
    }
    for table, row in rows.items():
        printed = offline.run([peers["istioctl"], "ztunnel-config", table, "--file", file]).stdout
        assert re.search(row, printed), printed
    printed = offline.run([peers["istioctl"], "ztunnel-config", "all", "--file", file]).stdout
    assert all(re.search(rows[table], printed) for table in ("workloads", "certificates")), printed
