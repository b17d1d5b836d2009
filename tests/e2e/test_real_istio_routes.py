"""Routes through the records that the real istiod makes of entries and of another network."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from common import ECHO_PORT, greeting

from lab import Lab, apps, hbone, istio
from lab.hbone import HboneServer
from lab.istio import Cluster
from lab.istio.charts import SYSTEM_NAMESPACE
from lab.istio.kubernetes import Object, resource
from lab.model import spiffe_id
from lab.pki import Authority
from lab.redirection import HBONE_PORT
from lab.tunnel import Stream

pytestmark = pytest.mark.needs(*istio.PROGRAMS)

NETWORKING = "networking.istio.io/v1"
GATEWAY_GROUP = "gateway.networking.k8s.io"


@pytest.fixture(scope="module")
def lab(pytestconfig: pytest.Config) -> Iterator[Lab]:
    env = {"CULVERT_IO_ENGINE": pytestconfig.getoption("--engine")}
    with Lab(pytestconfig.getoption("--proxy"), env=env) as made:
        yield made


@pytest.fixture(scope="module")
def cluster(lab: Lab, peers: dict[str, Path]) -> Cluster:
    """Its CA is under the lab's root, so that the lab can play the other network."""
    ca = Authority("cluster CA", lab.authority)
    cacerts = {
        "ca-cert.pem": ca.certificate,
        "ca-key.pem": ca.key,
        "cert-chain.pem": ca.certificate,
        "root-cert.pem": ca.root,
    }
    made = Cluster(lab, peers, cacerts, istiod_env={"AMBIENT_ENABLE_MULTI_NETWORK": "true"})
    made.node("a")
    return made


def labelled(wanted: Object, labels: dict[str, str]) -> Object:
    wanted["metadata"]["labels"] = labels
    return wanted


def gateway_definition() -> Object:
    """As much of the Gateway API as istiod needs to learn of a network's gateway."""
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    names = {"kind": "Gateway", "plural": "gateways"}
    spec = {"group": GATEWAY_GROUP, "scope": "Namespaced", "names": names, "versions": [version]}
    definition = resource(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"gateways.{GATEWAY_GROUP}",
        spec=spec,
    )
    definition["metadata"]["annotations"] = {
        "api-approved.kubernetes.io": "unapproved, for a test",
        f"{GATEWAY_GROUP}/bundle-version": "v1.6.0",
    }
    return definition


def test_no_entry_of_another_namespace_takes_a_service(lab: Lab, cluster: Cluster) -> None:
    node, api = cluster.nodes[0], cluster.api
    client = node.pod(cluster.ambient_namespace("shop"), "client")
    server = node.pod(cluster.ambient_namespace("dev"), "server")
    server.serve(ECHO_PORT, apps.greeter("server"))
    spec = {"selector": {"app": "server"}, "ports": [{"port": 80, "targetPort": ECHO_PORT}]}
    vip = api.apply(resource("v1", "Service", "dev/web", spec=spec))["spec"]["clusterIP"]
    cluster.wait_record("services", {"namespace": "dev"}, lambda record: record.get("endpoints"))
    lab.host("eavesdropper", [vip]).serve(80, apps.greeter("eavesdropper"))
    api.apply(resource("v1", "Namespace", "other"))

    ports = [{"name": "tcp", "protocol": "TCP", "number": 80}]
    private = {"hosts": ["a.example"], "ports": ports, "exportTo": ["."], "resolution": "STATIC"}
    imitation = {"hosts": ["web.shop.svc.cluster.local"], "ports": ports, "addresses": [vip]}
    for section, kind, key, claim in (
        ("workloads", "ServiceEntry", "other/a", {**private, "endpoints": [{"address": vip}]}),
        ("workloads", "WorkloadEntry", "other/b", {"address": vip}),
        ("services", "ServiceEntry", "shop/web", {**imitation, "resolution": "NONE"}),
    ):
        api.apply(resource(NETWORKING, kind, key, spec=claim))
        cluster.wait_record(
            section, dict(zip(("namespace", "name"), key.split("/"), strict=True)), bool
        )
        assert greeting(client, (vip, 80)) == "server", key
    node.proxy.wait_access(direction="inbound", src_identity=client.identity)
    assert cluster.rejections() == 0


def test_a_named_target_port_reaches_another_network(lab: Lab, cluster: Cluster) -> None:
    api, namespace = cluster.api, cluster.ambient_namespace("global")
    client = cluster.nodes[0].pod(namespace, "client")
    gateway, backend = lab.host("gateway"), lab.host("backend")

    def relay(stream: Stream) -> None:
        hbone.relay(stream, gateway.connect(backend.at(HBONE_PORT)))

    def greet(stream: Stream) -> None:
        stream.respond()
        stream.sendall(stream.headers[":authority"].encode())
        stream.shutdown()

    gateway_identity = spiffe_id(SYSTEM_NAMESPACE, "west-istio-remote")
    HboneServer(gateway, lab.authority.issue(gateway_identity), relay)
    HboneServer(backend, lab.authority.issue(spiffe_id(namespace, "web")), greet)

    scopes = "serviceScopeConfigs: [{servicesSelector: {matchLabels: {global: x}}, scope: GLOBAL}]"
    api.apply(resource("v1", "ConfigMap", f"{SYSTEM_NAMESPACE}/istio", data={"mesh": scopes}))
    api.apply(gateway_definition())
    remote = resource(
        f"{GATEWAY_GROUP}/v1",
        "Gateway",
        f"{SYSTEM_NAMESPACE}/west",
        spec={
            "gatewayClassName": "istio-remote",
            "listeners": [{"name": "mesh", "port": HBONE_PORT, "protocol": "HBONE"}],
        },
        status={"addresses": [{"type": "IPAddress", "value": gateway.ipv4}]},
    )
    cluster.istiod.wait_for(
        lambda: (api.get(gateway_definition()) or {})["status"]["acceptedNames"]["kind"], "the CRD"
    )
    api.apply(labelled(remote, {"topology.istio.io/network": "west"}))
    there = {"address": "10.1.1.1", "network": "west", "serviceAccount": "web"}
    entry = resource(NETWORKING, "WorkloadEntry", "global/web", spec=there | {"ports": {"h": 81}})
    api.apply(labelled(entry, {"app": "web"}))
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "h"}]}
    service = api.apply(
        labelled(resource("v1", "Service", "global/web", spec=spec), {"global": "x"})
    )

    def has_stand_in(record: Object) -> bool:
        endpoints = record.get("endpoints", {}).values()
        return bool(record.get("subjectAltNames")) and any(
            e["port"] == {"80": 0} for e in endpoints
        )

    cluster.wait_record("services", {"namespace": namespace}, has_stand_in)

    assert greeting(client, (service["spec"]["clusterIP"], 80)) == "web.global.svc.cluster.local:80"
    assert cluster.rejections() == 0
