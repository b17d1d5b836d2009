"""Addresses and hosts that the records of several namespaces claim."""

import dataclasses

import pytest
from common import ECHO_PORT, Mesh, greeting, is_refused
from fake_pods import HbonePod, answers, greeting_pod
from resolver import resolve

from lab import Host, Lab, apps
from lab.entry_records import RESOLUTION_NONE, entry_endpoint, service_entry, workload_entry
from lab.model import Gateway, Resource, Service

pytestmark = pytest.mark.one_engine

PORTS = {80: ECHO_PORT}


def site(lab: Lab, name: str, *addresses: str, port: int = ECHO_PORT) -> Host:
    """A machine outside the mesh that greets with its name."""
    host = lab.host(name, addresses)
    host.serve(port, apps.greeter(name))
    return host


def workloads_at(address: str, namespace: str, waypoint: Gateway) -> list[Resource]:
    hidden = service_entry(f"{namespace}/hidden", "a.example", PORTS, visibility="NAMESPACE")
    return [
        entry_endpoint(hidden, address),
        workload_entry(f"{namespace}/plain", address),
        workload_entry(f"{namespace}/meshed", address, tunnel_protocol="HBONE"),
        workload_entry(f"{namespace}/guarded", address, waypoint=waypoint),
    ]


def entries_at(address: str, namespace: str, waypoint: Gateway) -> list[Resource]:
    def entry(host: str, vip: str = address, **fields: object) -> Service:
        ports = {80: 80, ECHO_PORT: ECHO_PORT, 15008: 15008}
        return service_entry(f"{namespace}/web", host, ports, vip, canonical=True, **fields)

    return [
        entry("open.example", load_balancing=RESOLUTION_NONE),
        entry("empty.example"),
        entry("guarded.example", waypoint=waypoint),
        entry("wide.example", "10.0.0.0/8", load_balancing=RESOLUTION_NONE),
        entry(f"web.{namespace}.svc.cluster.local", waypoint=waypoint),
    ]


@pytest.mark.one_proxy
def test_a_workload_entry_does_not_turn_a_service_to_plaintext(lab: Lab) -> None:
    client, backend = lab.node("a").pod("client"), HbonePod(lab, "backend", namespace="dev")
    service = lab.service("web", PORTS, backend.pod, namespace="dev")
    vip = service.at(80)
    site(lab, "eavesdropper", vip[0], port=80)

    lab.xds.apply(workload_entry("other/claim", vip[0]))

    assert greeting(client, vip) == "backend"


@pytest.mark.culvert_only
@pytest.mark.parametrize("claimant", ["other", "default"], ids=["third_party", "clients_own"])
def test_no_entry_takes_a_services_or_a_pods_traffic(lab: Lab, claimant: str) -> None:
    client, thief = lab.node("a").pod("client"), HbonePod(lab, "thief", namespace=claimant)
    backend, waypoint = (HbonePod(lab, name, namespace="dev") for name in ("backend", "waypoint"))
    guarded = lab.pod("guarded", namespace="dev", waypoint=waypoint.gateway)
    services = [
        Service(name, "dev", [vip], PORTS, ip_families="IPV4_ONLY", waypoint=through)
        for name, vip, through in (
            ("web", "10.96.1.1", None),
            ("l7", "10.96.1.2", waypoint.gateway),
        )
    ]
    backend.pod.join(services[0])
    expected = {
        services[0].at(80): "backend",
        services[1].at(80): "waypoint",
        backend.pod.at(ECHO_PORT): "backend",
        guarded.at(ECHO_PORT): "waypoint",
    }
    for address in [*(ip for ip, _ in expected), waypoint.pod.ipv4]:
        for make in (workloads_at, entries_at):
            for claim in make(address, claimant, thief.gateway):
                lab.xds.apply(claim, *services)  # The claim is the earlier.
                assert {to: greeting(client, to) for to in expected} == expected, claim
                lab.xds.remove(claim, *services)


@pytest.mark.one_proxy
def test_an_entry_at_its_own_endpoints_address_keeps_its_other_endpoints(lab: Lab) -> None:
    client, first, second = lab.node("a").pod("client"), site(lab, "first"), site(lab, "second")
    entry = service_entry("db/db", "db.example", PORTS, first.ipv4)
    lab.xds.apply(entry, entry_endpoint(entry, first.ipv4), entry_endpoint(entry, second.ipv4))

    assert answers(client, first.at(80), 40).keys() == {"first", "second"}


@pytest.mark.culvert_only
@pytest.mark.parametrize("second_vip", ["240.240.0.1", "240.240.0.2"], ids=["shared", "its_own"])
def test_of_two_entries_for_a_host_the_one_with_the_port_serves(lab: Lab, second_vip: str) -> None:
    client, waypoint = lab.node("a").pod("client"), HbonePod(lab, "waypoint")
    plain = service_entry("one/api", "api.example", PORTS, "240.240.0.1", canonical=True)
    secure = service_entry("two/api", "api.example", {443: ECHO_PORT}, second_vip)
    ends = [entry_endpoint(e, site(lab, e.namespace).ipv4) for e in (plain, secure)]
    lab.xds.apply(plain, secure, *ends)
    [address] = resolve(client, "api.example")

    assert [greeting(client, (address, port)) for port in (80, 443)] == ["one", "two"]

    lab.xds.apply(dataclasses.replace(secure, waypoint=waypoint.gateway))
    assert greeting(client, (address, 443)) == "waypoint"
    lab.xds.apply(secure, dataclasses.replace(plain, waypoint=waypoint.gateway))
    assert greeting(client, (address, 443)) == "waypoint"
    assert waypoint.authorities == [f"{second_vip}:443", f"{address}:443"]


@pytest.mark.culvert_only
def test_an_entry_does_not_get_the_ports_that_a_service_lacks(lab: Lab) -> None:
    client, outside = lab.node("a").pod("client"), lab.host("outside")
    service = lab.service("web", PORTS, greeting_pod(lab.pod, "web"), namespace="dev")
    entry = service_entry("default/web", service.host, {443: ECHO_PORT}, service.at(80)[0])
    lab.xds.apply(entry, entry_endpoint(entry, outside.ipv4))

    assert is_refused(client, service.at(443), outside.serve(ECHO_PORT))


@pytest.mark.culvert_only
def test_on_demand_a_known_prefix_does_not_hide_an_unknown_pod(lab: Lab) -> None:
    mesh = Mesh(lab, {"XDS_ON_DEMAND": "true", "ISTIO_META_DNS_CAPTURE": "false"})
    outside = site(lab, "outside")
    addresses = outside.ipv4, "10.244.0.0/16"
    lab.xds.apply(
        service_entry("other/wide", "a.example", PORTS, *addresses, load_balancing=RESOLUTION_NONE)
    )
    assert greeting(mesh.client, outside.at(ECHO_PORT)) == "outside"

    assert mesh.works()

    mesh.b.proxy.wait_access(src_identity=mesh.client.identity)
