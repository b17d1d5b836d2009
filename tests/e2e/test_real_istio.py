"""The proxy under Istio's own istiod and CNI agent. The scenarios share one cluster."""

import contextlib
import functools
import itertools
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from common import ECHO_PORT, both_families, connected_pair, echoes, has_ended, is_refused

from lab import WAIT_TIMEOUT, Host, Lab, apps, istio, wait_until
from lab.capture import Capture
from lab.istio import Cluster, KubeNode, KubePod
from lab.istio.charts import SYSTEM_NAMESPACE
from lab.istio.kubernetes import Object, resource
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.needs(*istio.PROGRAMS)

_NAMESPACES = (f"apps-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def lab(pytestconfig: pytest.Config) -> Iterator[Lab]:
    env = {"CULVERT_IO_ENGINE": pytestconfig.getoption("--engine")}
    with Lab(pytestconfig.getoption("--proxy"), env=env) as made:
        yield made


@pytest.fixture(scope="module")
def cluster(lab: Lab, peers: dict[str, Path]) -> Cluster:
    made = Cluster(lab, peers)
    made.node("a")
    made.node("b")
    return made


class Apps:
    """A namespace of its own, with `client` on node a and `server`, which echoes, on node b."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.namespace = cluster.ambient_namespace(next(_NAMESPACES))
        self.a, self.b = cluster.nodes[:2]
        self.client = self.a.pod(self.namespace, "client")
        self.server = self.b.pod(self.namespace, "server")
        self.echo = self.server.serve(ECHO_PORT)
        self.target = self.server.at(ECHO_PORT)

    def apply(self, api_version: str, kind: str, name: str, **spec: object) -> Object:
        key = name if "/" in name else f"{self.namespace}/{name}"
        return self.cluster.api.apply(resource(api_version, kind, key, spec=spec))

    def peer_authentication(self, name: str, mode: str, **spec: object) -> Object:
        version = "security.istio.io/v1"
        return self.apply(version, "PeerAuthentication", name, mtls={"mode": mode}, **spec)

    def service(self) -> str:
        """Puts port 80 of Service `web` in front of the server, and returns its address."""
        ports = [{"port": 80, "targetPort": ECHO_PORT}]
        made = self.apply("v1", "Service", "web", selector={"app": "server"}, ports=ports)
        key = {"namespace": self.namespace, "name": "web"}
        self.cluster.wait_record("services", key, lambda record: record.get("endpoints"))
        return str(made["spec"]["clusterIP"])

    def held_connection(self) -> socket.socket:
        connection = self.client.connect(self.target)
        assert apps.round_trip(connection)
        return connection

    def a_new_pod_is_served(self) -> bool:
        return echoes(self.a.pod(self.namespace, "newcomer"), self.target)


@pytest.fixture
def deployed(cluster: Cluster) -> Iterator[Apps]:
    yield Apps(cluster)
    assert cluster.rejections() == 0


def resolve(pod: Host, name: str) -> str:
    """The IPv4 address that the C library finds, or nothing."""
    return pod.run(["getent", "ahostsv4", name], check=False).stdout.partition(" ")[0]


def crosses_in_mutual_tls(lab: Lab, client: KubePod, server: KubePod, to: apps.Address) -> bool:
    secret = b"for the server's eyes only"
    with Capture(lab.outer) as wire, client.connect(to) as connection:
        assert apps.round_trip(connection, secret)
    ports = [(s.source[1], s.destination[1]) for s in wire.between(client, server)]
    return bool(ports) and all(HBONE_PORT in pair for pair in ports) and not wire.shows(secret)


@contextlib.contextmanager
def no_failure_dialling(client: Host, address: apps.Address) -> Iterator[None]:
    """Opens connections, one after another, for as long as the block runs."""
    done = threading.Event()

    def dial() -> list[bool]:
        outcomes = [echoes(client, address)]
        while not done.wait(0.005):
            outcomes.append(echoes(client, address))
        return outcomes

    dialling = apps.in_background(dial)
    try:
        yield
    finally:
        done.set()
    assert all(dialling.result(WAIT_TIMEOUT))


@both_families
def test_pods_talk_in_mutual_tls(lab: Lab, deployed: Apps, ipv6: bool) -> None:
    client, server = deployed.client, deployed.server

    assert crosses_in_mutual_tls(lab, client, server, server.at(ECHO_PORT, ipv6))

    assert [ip for ip, _ in deployed.echo.peers] == [client.at(0, ipv6)[0]]
    for node in (deployed.a, deployed.b):
        node.proxy.wait_access(src_identity=client.identity, dst_identity=server.identity)


def test_a_service_is_found_by_dns_and_reached_in_mutual_tls(lab: Lab, deployed: Apps) -> None:
    address, name = deployed.service(), f"web.{deployed.namespace}.svc.cluster.local"

    assert resolve(deployed.client, name) == address  # No resolver exists but the proxy.
    assert crosses_in_mutual_tls(lab, deployed.client, deployed.server, (address, 80))
    deployed.a.proxy.wait_access(dst_service=name, dst_identity=deployed.server.identity)


def test_a_service_entry_gets_an_address_that_leads_outside(lab: Lab, deployed: Apps) -> None:
    outside, name = lab.host("outside"), "shop.example"
    outside.serve(ECHO_PORT)
    deployed.apply(
        "networking.istio.io/v1",
        "ServiceEntry",
        "shop",
        hosts=[name],
        ports=[{"name": "tcp", "protocol": "TCP", "number": 80, "targetPort": ECHO_PORT}],
        resolution="STATIC",
        endpoints=[{"address": outside.ipv4}],
    )
    deployed.cluster.wait_record(
        "services", {"hostname": name}, lambda record: record.get("vips") and record["endpoints"]
    )

    address = resolve(deployed.client, name)

    assert address.startswith("240.240.")
    assert echoes(deployed.client, (address, 80))


def test_a_selector_policy_comes_and_goes_and_the_permitted_never_notice(deployed: Apps) -> None:
    stranger = deployed.a.pod(deployed.namespace, "stranger")
    held = deployed.held_connection()

    with no_failure_dialling(deployed.client, deployed.target):
        policy = deployed.apply(
            "security.istio.io/v1",
            "AuthorizationPolicy",
            "only-client",
            selector={"matchLabels": {"app": "server"}},
            rules=[{"from": [{"source": {"principals": [deployed.client.principal]}}]}],
        )
        wait_until(lambda: not echoes(stranger, deployed.target), "the policy to apply")
        deployed.b.proxy.wait_access("none allowed", src_identity=stranger.identity)
        assert apps.round_trip(held)
        deployed.cluster.api.delete(policy)
        wait_until(lambda: echoes(stranger, deployed.target), "the policy to lift")

    assert apps.round_trip(held)


def test_strict_peer_authentication_refuses_only_plaintext(lab: Lab, deployed: Apps) -> None:
    outside, held = lab.host("outside"), deployed.held_connection()
    assert echoes(outside, deployed.target)

    with no_failure_dialling(deployed.client, deployed.target):
        deployed.peer_authentication("strict", "STRICT")
        wait_until(lambda: not echoes(outside, deployed.target), "plaintext to be refused")

    deployed.b.proxy.wait_access("istio_converted_static_strict", dst_namespace=deployed.namespace)
    assert apps.round_trip(held)


def test_mutual_tls_works_while_istiod_names_a_policy_that_it_never_sends(deployed: Apps) -> None:
    held, cluster = deployed.held_connection(), deployed.cluster
    name = "converted_peer_authentication_ports"
    mesh_wide = deployed.peer_authentication(f"{SYSTEM_NAMESPACE}/default", "STRICT")
    try:
        deployed.peer_authentication("default", "UNSET")
        deployed.peer_authentication(
            "ports",
            "UNSET",
            selector={"matchLabels": {"app": "server"}},
            portLevelMtls={"9000": {"mode": "PERMISSIVE"}},
        )
        cluster.wait_workload(deployed.server, lambda record: name in str(record))

        assert deployed.a_new_pod_is_served()
        assert apps.round_trip(held)
        assert name not in str(deployed.b.dump()["policies"])  # Or this tests nothing.
    finally:
        cluster.api.delete(mesh_wide)


def test_a_deleted_pod_loses_its_connections_and_is_let_go(deployed: Apps) -> None:
    held, server = deployed.held_connection(), deployed.server
    service = deployed.service()

    deployed.b.remove(server)

    assert has_ended(held)
    assert is_refused(deployed.client, (service, 80), deployed.echo)
    proxy = deployed.b.proxy
    wait_until(lambda: server.namespace.name not in proxy.descriptors(), "its namespace's release")


def test_istiod_restarts_under_a_held_connection(deployed: Apps) -> None:
    held, cluster = deployed.held_connection(), deployed.cluster
    assert cluster.rejections() == 0  # The count does not survive.

    with no_failure_dialling(deployed.client, deployed.target):
        cluster.istiod.restart()
        cluster.wait_for_istiod()
        assert deployed.a_new_pod_is_served()

    assert apps.round_trip(held)


def test_the_node_agents_restart_under_a_held_connection(deployed: Apps) -> None:
    held = deployed.held_connection()

    def restart_agent(node: KubeNode) -> None:
        node.agent.stop()
        wait_until(lambda: "pending" in node.proxy.readiness(), "the proxy to notice")
        node.agent.start()
        node.wait_ready()

    with no_failure_dialling(deployed.client, deployed.target):
        restart_agent(deployed.a)
        restart_agent(deployed.b)
        assert deployed.a_new_pod_is_served()

    assert apps.round_trip(held)


@pytest.mark.needs("ztunnel")
def test_a_node_with_ztunnel_works_with_ours_both_ways(
    lab: Lab, deployed: Apps, peers: dict[str, Path]
) -> None:
    node = deployed.cluster.node("z", peers["ztunnel"])
    theirs = node.pod(deployed.namespace, "theirs")
    theirs.serve(ECHO_PORT)

    for client, server in ((deployed.client, theirs), (theirs, deployed.server)):
        assert crosses_in_mutual_tls(lab, client, server, server.at(ECHO_PORT))
        node.proxy.wait_access(src_identity=client.identity, dst_identity=server.identity)
        near, far = connected_pair(client, server)
        sent = apps.in_background(functools.partial(apps.send_checksummed, near, 32 << 20))
        assert apps.receive_checksummed(far) == sent.result()
