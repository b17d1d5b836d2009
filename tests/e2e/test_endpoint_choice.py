"""Which endpoint a connection to a Service reaches, and what happens when there is none."""

import dataclasses

import pytest
from common import ECHO_PORT, Mesh, echoes, greeting, has_ended, tunnel_to
from fake_pods import HbonePod, answers, greeting_pod, plain_pod
from paths import NEVER

from lab import Lab, apps
from lab.capture import Capture
from lab.model import (
    Gateway,
    LoadBalancing,
    Locality,
    NamespacedHostname,
    NetworkAddress,
    Workload,
)


@pytest.mark.one_engine
def test_a_named_port_leads_to_the_pod_that_has_it(mesh: Mesh) -> None:
    service = mesh.lab.service("web", {80: 0})
    mesh.server.join(service, {})
    greeting_pod(mesh.b.pod, "named", 8443).join(service, {80: 8443})

    assert answers(mesh.client, service.at(80)).keys() == {"named"}


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_hostname_authority_is_mapped_to_the_pods_port(lab: Lab) -> None:
    server = lab.node("a").pod("server")
    for port in (8080, 8443):
        server.serve(port, apps.greeter(str(port)))
    service = lab.service("web", {80: 8080, 443: 0})
    server.join(service, {443: 8443})
    tunnel = tunnel_to(lab, server)

    for port, answer in ((80, b"8080"), (443, b"8443")):
        stream = tunnel.connect(f"{service.host}:{port}")
        assert (stream.status, apps.read_to_end(stream)) == (200, answer)
    assert tunnel.connect(f"{service.host}:8080").status == 503
    assert tunnel.connect("unknown.default.svc.cluster.local:80").status == 503


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_locality_preferences_pick_the_nearest_tier(lab: Lab) -> None:
    client = lab.node("a").pod("client", locality=Locality("north", "1"))
    zone, region, _ = pods = [
        plain_pod(lab, "same-zone", locality=Locality("north", "1")),
        plain_pod(lab, "same-region", locality=Locality("north", "2")),
        plain_pod(lab, "elsewhere", locality=Locality("south", "1")),
    ]
    scopes = LoadBalancing(["REGION", "ZONE"])
    strict, failover = (
        lab.service(name, {80: ECHO_PORT}, *pods, load_balancing=balancing)
        for name, balancing in (
            ("strict", dataclasses.replace(scopes, mode="STRICT")),
            ("failover", dataclasses.replace(scopes, mode="FAILOVER")),
        )
    )

    assert answers(client, strict.at(80)).keys() == {"same-zone"}
    assert answers(client, failover.at(80)).keys() == {"same-zone"}
    zone.update(status="UNHEALTHY")
    assert has_ended(client.connect(strict.at(80)))
    assert answers(client, failover.at(80)).keys() == {"same-region"}
    region.update(status="UNHEALTHY")
    assert answers(client, failover.at(80)).keys() == {"elsewhere"}


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_host_network_pods_are_reached_only_through_their_service(lab: Lab) -> None:
    node = lab.node("a")
    client = node.pod("client")
    member = HbonePod(lab, "member", network_mode="HOST_NETWORK")
    machine = member.pod
    machine.serve(ECHO_PORT, apps.greeter("machine"))
    service = lab.service("web", {80: ECHO_PORT}, machine)
    lab.xds.apply(Workload("neighbour", addresses=machine.addresses, network_mode="HOST_NETWORK"))

    assert greeting(client, service.at(80)) == "member"
    assert greeting(client, machine.at(ECHO_PORT)) == "machine"
    assert "dst.workload" not in node.proxy.wait_access(
        dst_addr=apps.authority(machine.at(ECHO_PORT))
    )


@pytest.mark.one_proxy
@pytest.mark.one_engine
def test_a_passthrough_service_is_dialled_at_its_own_address(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    site = lab.host("site", ["203.0.113.7"])
    site.serve(80, apps.greeter("site"))
    service = lab.service(
        "external",
        {80: ECHO_PORT},
        plain_pod(lab, "endpoint"),
        addresses=["203.0.113.0/24"],
        load_balancing=LoadBalancing(mode="PASSTHROUGH"),
    )
    assert greeting(client, site.at(80)) == "site"

    lab.xds.apply(dataclasses.replace(service, load_balancing=None))
    assert greeting(client, site.at(80)) == "endpoint"


@pytest.mark.one_proxy
def test_unready_endpoints_serve_only_the_service_that_allows_them(lab: Lab) -> None:
    client = lab.node("a").pod("client")
    unready = plain_pod(lab, "unready", status="UNHEALTHY")
    picky = lab.service("picky", {80: ECHO_PORT}, unready)
    lenient = lab.service(
        "lenient", {80: ECHO_PORT}, load_balancing=LoadBalancing(health_policy="ALLOW_ALL")
    )
    unready.join(lenient)

    assert greeting(client, lenient.at(80)) == "unready"
    assert has_ended(client.connect(picky.at(80)))


@pytest.mark.one_proxy
def test_a_route_that_cannot_be_resolved_fails_closed_with_its_reason(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_CONNECT_TIMEOUT": NEVER})
    client = node.pod("client")
    ports, nowhere = {80: ECHO_PORT}, Gateway(NamespacedHostname("default", "missing.example.com"))
    good = plain_pod(lab, "good")
    unready = plain_pod(lab, "unready", status="UNHEALTHY")
    guarded = plain_pod(lab, "guarded", waypoint=Gateway("10.244.200.1"))
    remote = lab.pod("remote", network="west")
    lost = lab.pod("lost", network="west", network_gateway=Gateway(NetworkAddress("10.9.9.9")))
    names = {"subject_alt_names": [remote.identity, lost.identity]}
    cases = [
        (lab.service("empty", ports).at(80), "no healthy upstream:"),
        (lab.service("unready", ports, unready).at(80), "no healthy upstream:"),
        (lab.service("other-port", ports, good).at(81), "no healthy upstream:"),
        (lab.service("guarded", ports, good, waypoint=nowhere).at(80), "unknown waypoint:"),
        (guarded.at(ECHO_PORT), "unknown waypoint:"),
        (lab.service("remote", ports, remote, **names).at(80), "no valid routing destination"),
        (lab.service("lost", ports, lost, **names).at(80), "unknown network gateway:"),
    ]
    # A machine has each Service's address, so anything passed through would show as a SYN.
    lab.host("impostor", [ip for (ip, _), _ in cases if ip != guarded.ipv4])

    with Capture(lab.outer) as wire:
        for target, reason in cases:
            assert not echoes(client, target)
            assert reason in node.proxy.wait_access(dst_addr=apps.authority(target))["error"]
    assert [s for s in wire.segments if s.source[0] in client.addresses] == []


@pytest.mark.culvert_only
def test_a_terminating_pod_does_not_take_its_address_back(mesh: Mesh) -> None:
    lab, server = mesh.lab, mesh.server
    lab.xds.apply(
        old := Workload(
            "old", addresses=server.addresses, service_account="old", status="UNHEALTHY"
        )
    )
    server.update()  # Announced while the old record is listed.
    assert mesh.works()

    lab.xds.apply(dataclasses.replace(old, canonical_revision="v2"))
    assert mesh.works()
    lab.xds.remove(old)
    assert mesh.works()

    mesh.a.proxy.wait_for(lambda: len(mesh.a.proxy.access_log()) == 3, "three access lines")
    assert {line["dst.identity"] for line in mesh.a.proxy.access_log()} == {server.identity}
