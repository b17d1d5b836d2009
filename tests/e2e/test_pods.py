"""Pods as the node agent hands them over: early, broken, and across its restarts."""

import dataclasses
import os

import pytest
from common import ECHO_PORT, Mesh, echoes, has_ended

from lab import WAIT_TIMEOUT, Lab, Node, Pod, apps, redirection
from lab.redirection import HBONE_PORT

pytestmark = pytest.mark.one_engine

PENDING = "workload_manager_pending_proxy_count"


def undescribed_pod(lab: Lab, node: Node, name: str) -> Pod:
    """A pod that the node agent has added, and the control plane has yet to describe."""
    pod = lab.pod(name, publish=False, node=node.name)
    node.enrol(pod)
    return pod


def pod_for_snapshot(lab: Lab, node: Node, name: str) -> Pod:
    """A pod that the proxy will first hear of in the agent's next snapshot."""
    pod = lab.pod(name, node=node.name)
    redirection.install(pod)
    node.agent.pods[pod.uid] = pod.enrolment
    return pod


@pytest.mark.parametrize(
    "lateness", ["briefly", pytest.param("long", marks=pytest.mark.culvert_only)]
)
def test_a_new_pods_connection_is_held_until_its_record_comes(lab: Lab, lateness: str) -> None:
    mesh = Mesh(lab)
    early = undescribed_pod(lab, mesh.a, "early")
    connection = early.connect(mesh.server.at(ECHO_PORT))
    connection.sendall(b"ping")
    mesh.a.proxy.wait_metric("istio_tcp_sockets_open", 1, reporter="source")
    if lateness == "long":  # Past the 5 s at which ztunnel gives up.
        connection.settimeout(6)
        with pytest.raises(TimeoutError):
            connection.recv(1)
        connection.settimeout(WAIT_TIMEOUT)
    assert mesh.works()

    early.update()

    assert apps.read_exactly(connection, 4) == b"ping"
    connection.close()
    mesh.b.proxy.wait_access(src_identity=early.identity)


@pytest.mark.culvert_only
def test_the_wait_for_a_record_is_bounded_and_nothing_leaves_meanwhile(lab: Lab) -> None:
    node = lab.node("a", {"CULVERT_WORKLOAD_WAIT": "200ms"})
    outside = lab.host("outside")
    server = outside.serve(ECHO_PORT)

    assert not echoes(undescribed_pod(lab, node, "early"), outside.at(ECHO_PORT))

    assert not server.peers
    node.proxy.wait_access(error="early")
    node.proxy.wait_metric("culvert_connections_refused_total", 1, reason="no_workload")


@pytest.mark.culvert_only
def test_two_bad_pods_among_fifty_hold_up_no_other(lab: Lab) -> None:
    # Made first, or the proxy's wait between tries at xDS would grow to 15 s meanwhile.
    broken, squatter, *good = pods = [lab.pod(f"pod-{n}-", node="a") for n in range(50)]
    for pod in pods:
        redirection.install(pod)
    lab.xds.stop()  # Keeps the proxy from the agent until every pod is there.
    node = lab.node("a")
    node.agent.pods |= {pod.uid: pod.enrolment for pod in pods}
    taken = squatter.listen(HBONE_PORT)
    with open(os.devnull, "rb") as no_namespace:
        node.agent.pods[broken.uid] = dataclasses.replace(
            broken.enrolment, netns=no_namespace.fileno()
        )
        lab.xds.start()
        node.proxy.wait_ready()

    assert all(pod.listens_on(HBONE_PORT) for pod in good)
    assert node.proxy.wait_log(broken.name, "not a network namespace")["level"] == "warn"
    assert node.proxy.wait_log(squatter.name, "15008", "in use")["level"] == "warn"
    scrape = node.proxy.metrics()
    assert (scrape.total("workload_manager_active_proxy_count"), scrape.total(PENDING)) == (48, 1)

    taken.close()
    assert node.proxy.wait_metric("workload_manager_active_proxy_count", 49).total(PENDING) == 0
    squatter.serve(ECHO_PORT)
    assert echoes(good[-1], squatter.at(ECHO_PORT))


@pytest.mark.culvert_only
def test_a_pending_pod_that_is_deleted_is_let_go(lab: Lab) -> None:
    node = lab.node("a")
    node.proxy.wait_ready()
    pod = lab.pod("squatter", node="a")
    with pod.listen(HBONE_PORT):
        assert "15008" in node.agent.add(pod.enrolment)
        assert node.proxy.readiness() == "ready\n"

        node.agent.delete(pod.uid)

    assert node.proxy.metrics().total(PENDING) == 0
    assert pod.namespace.name not in node.proxy.descriptors()


def test_the_agents_restart_applies_the_differences_and_breaks_no_connection(mesh: Mesh) -> None:
    node, proxy = mesh.b, mesh.b.proxy
    departing = node.pod("departing")
    departing.serve(ECHO_PORT)
    surviving, doomed = mesh.connect(), mesh.client.connect(departing.at(ECHO_PORT))
    assert apps.round_trip(doomed)

    half = node.agent.restart(snapshot=False)
    assert half.add(departing.enrolment) == ""
    assert proxy.readiness() == "not ready, pending: workload proxy manager\n"
    node.agent.stop()
    assert apps.round_trip(surviving)
    del node.agent.pods[departing.uid]
    newcomer = pod_for_snapshot(mesh.lab, node, "newcomer")
    newcomer.serve(ECHO_PORT)
    node.agent.start()
    proxy.wait_ready()

    assert apps.round_trip(surviving)
    assert has_ended(doomed)
    assert echoes(mesh.client, newcomer.at(ECHO_PORT))


def test_a_kept_pod_survives_the_snapshot(mesh: Mesh) -> None:
    held = mesh.connect()
    mesh.b.agent.pods[mesh.server.uid] = dataclasses.replace(mesh.server.enrolment, netns=None)

    mesh.b.agent.restart()
    mesh.b.proxy.wait_ready()

    assert apps.round_trip(held)
    assert mesh.works()


@pytest.mark.one_proxy
def test_a_pod_that_gets_a_new_namespace_is_served_there_alone(lab: Lab) -> None:
    node = lab.node("a")
    old, new = node.pod("pod"), lab.host("sandbox")

    assert node.agent.add(dataclasses.replace(old.enrolment, netns=new.namespace.fd)) == ""

    assert new.listens_on(HBONE_PORT)
    node.proxy.wait_for(lambda: not old.listens_on(HBONE_PORT), "the old listeners to close")
