"""Certificates from a real SPIRE server and agent."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest
from common import ECHO_PORT, Mesh, is_refused
from traffic import FRESH_TUNNELS, Traffic

from lab import Lab, Pod
from lab.model import Authorization, Match
from lab.proxy import Proxy
from lab.spire import Spire

pytestmark = [pytest.mark.needs("spire-server", "spire-agent"), pytest.mark.one_engine]

SVID_SECONDS = 20
EXPIRY = "culvert_certificate_expiry_timestamp_seconds"


@pytest.fixture
def spire(lab: Lab, peers: Mapping[str, Path]) -> Iterator[Spire]:
    started = Spire(lab, peers, SVID_SECONDS)
    yield started
    started.agent.stop()
    started.server.stop()


def settings(socket: Path) -> dict[str, str]:
    return {"CULVERT_CERT_SOURCE": "spire", "CULVERT_SPIRE_SOCKET": str(socket), **FRESH_TUNNELS}


def outlive_the_certificate(proxy: Proxy, pod: Pod) -> None:
    expiry = proxy.metrics().total(EXPIRY, identity=pod.identity)
    assert expiry
    proxy.wait_for(lambda: time.time() > expiry + 1, "the certificate to expire")
    assert proxy.metrics().total(EXPIRY, identity=pod.identity) > expiry


def test_a_node_gets_its_pods_certificates_by_delegation(lab: Lab, spire: Spire) -> None:
    mesh = Mesh(lab, settings(spire.admin_socket))
    spire.register(mesh.client.identity, f"k8s:pod-uid:{mesh.client.uid}")
    spire.register(mesh.server.identity, "k8s:ns:default", "k8s:sa:server")
    unregistered = mesh.a.pod("unregistered")
    mesh.a.proxy.wait_for(mesh.works, "the entries to reach the agent")

    with Traffic(mesh.client, mesh.server.at(ECHO_PORT)):
        spire.agent.restart()
        outlive_the_certificate(mesh.a.proxy, mesh.client)
        outlive_the_certificate(mesh.b.proxy, mesh.server)
    assert is_refused(unregistered, mesh.server.at(ECHO_PORT), mesh.echo)
    mesh.a.proxy.wait_log(unregistered.identity, "has no SVID")
    assert lab.ca.requests == []


def test_machines_get_their_own_certificates_from_the_workload_api(lab: Lab, spire: Spire) -> None:
    client, server = machines = lab.pod("client"), lab.pod("server")
    for machine in machines:
        spire.register(machine.identity, spire.own_selector)
        lab.dedicated_proxy(machine, settings(spire.workload_socket))
    server.serve(ECHO_PORT)
    lab.xds.apply(Authorization("only", "ALLOW", [Match(principals=[client.principal])]))

    with Traffic(client, server.at(ECHO_PORT)):
        for proxy, machine in zip(lab.proxies, machines, strict=True):
            outlive_the_certificate(proxy, machine)
    assert lab.ca.requests == []
