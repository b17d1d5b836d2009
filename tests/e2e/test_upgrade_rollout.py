"""The course of a rollout: readiness, an abort, and which pods the remaining proxy serves."""

import dataclasses
import signal

import flows
import pytest
from upgrades import Upgradable, dials, flows_on, listeners, way

from lab import Lab, redirection, wait_until
from lab.ca import Issuance

pytestmark = pytest.mark.culvert_only


def test_an_aborted_rollout_leaves_the_old_proxy_with_everything(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways)
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()
    # The agent tells only the newest proxy of a new pod.
    late = mesh.a.pod("late")
    assert late.namespace.name not in old.descriptors()
    ways = [*mesh.ways, way("from late", late, mesh.other), way("to late", mesh.other, late)]
    held += flows_on(ways, ["streaming", "blocked"])

    with flows.dialling(dials(ways)), flows.under_way(held):
        mesh.a.retire(new)

    old.wait_ready()  # Having inherited a pod, it asks the agent for a new snapshot.
    assert all(each.works() for each in ways)
    with flows.under_way(held):
        mesh.a.replace_proxy()
    flows.finish(held)


@pytest.mark.one_engine
def test_a_successor_that_never_gets_its_configuration_takes_nothing(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held, before = flows_on(mesh.ways, ["streaming"]), listeners(mesh.pod)

    with flows.dialling(dials(mesh.ways)), flows.under_way(held):
        new = mesh.a.start_successor({"XDS_ADDRESS": f"https://{lab.outer.ipv4}:9"})
        assert "state manager" in new.wait_for(new.readiness, "an answer to the probe")
        assert not new.handover_socket()
        mesh.a.retire(new)

    assert listeners(mesh.pod) == before
    assert all(each.works() for each in mesh.ways)
    flows.finish(held)


@pytest.mark.one_engine
def test_readiness_waits_for_certificates_but_not_for_ever(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["streaming"])
    lab.ca.overrides[mesh.pod.identity] = Issuance(refuse=True)
    old, new = mesh.a.proxy, mesh.a.start_successor()

    new.wait_for(lambda: new.readiness() == "not ready, pending: certificates\n", "the wait")
    assert all(each.works() for each in mesh.ways)  # Only the old proxy could serve the tunnels.
    new.wait_ready()
    mesh.a.retire(old)

    flows.finish(held)  # An established tunnel needs no certificate.


@pytest.mark.one_engine
def test_a_pod_that_the_successor_is_only_told_to_keep_is_served(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways, ["streaming"])
    mesh.a.agent.pods[mesh.pod.uid] = dataclasses.replace(mesh.pod.enrolment, netns=None)

    with flows.dialling(dials(mesh.ways)), flows.under_way(held):
        mesh.a.replace_proxy()
        mesh.a.replace_proxy()

    assert all(each.works() for each in mesh.ways)
    mesh.a.agent.delete(mesh.pod.uid)
    for flow in held:
        flow.expect_reset()
    wait_until(lambda: not listeners(mesh.pod), "the listeners to close")
    wait_until(
        lambda: mesh.pod.namespace.name not in mesh.a.proxy.descriptors(), "the pod to be let go"
    )


@pytest.mark.one_engine
def test_a_pod_that_only_the_old_proxy_was_told_of_is_served(lab: Lab) -> None:
    mesh = Upgradable(lab)
    old, session = mesh.a.proxy, mesh.a.agent.session()
    mesh.a.start_successor().wait_ready()
    late = lab.pod("late", node="a")
    redirection.install(late)
    mesh.a.agent.pods[late.uid] = late.enrolment
    assert session.add(late.enrolment) == ""
    ways = [way("from late", late, mesh.other), way("to late", mesh.other, late)]
    held = flows_on(ways, ["streaming"])

    with flows.dialling(dials(ways)), flows.under_way(held):
        mesh.a.retire(old)

    assert all(each.works() for each in ways)
    flows.finish(held)


@pytest.mark.one_engine
def test_of_three_proxies_the_newest_inherits_and_two_can_leave_at_once(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways)
    for _ in range(2):
        mesh.a.start_successor().wait_ready()
    *leavers, newest = mesh.a.proxies

    with flows.dialling(dials(mesh.ways)), flows.under_way(held):
        for proxy in leavers:
            proxy.send_signal(signal.SIGTERM)
        assert [proxy.wait_exit() for proxy in leavers] == [0, 0]

    assert [path.name for path in mesh.a.directory.glob("culvert-*")] == [newest.handover_socket()]
    flows.finish(held)
