"""Replacements with the real ztunnel or Envoy at the far end, and switches to and from ztunnel."""

import signal
from collections.abc import Sequence
from pathlib import Path

import flows
import pytest
from common import ONE_WORKER
from upgrades import NO_DEADLINE, Upgradable, Way, dials, flows_on, handed_over, listeners, way

from lab import Lab, Node, wait_until
from lab.envoy import EnvoyWaypoint

ROUNDS = 10


def replace_in_turn(nodes: Sequence[Node], ways: Sequence[Way], states: Sequence[str]) -> None:
    held = flows_on(ways, states)
    with flows.dialling(dials(ways)):
        for node in [*nodes] * ROUNDS:
            with flows.under_way(held):
                assert handed_over(node.replace_proxy()) >= len(held)
    flows.finish(held)


@pytest.mark.needs("ztunnel")
def test_ztunnel_at_the_far_end_notices_nothing(lab: Lab, peers: dict[str, Path]) -> None:
    ours, theirs = lab.node("a", NO_DEADLINE), lab.node("b", program=peers["ztunnel"])
    pod, other = ours.pod("pod"), theirs.pod("other")

    replace_in_turn([ours], [way("out", pod, other), way("in", other, pod)], flows.STATES)

    assert [line for line in theirs.proxy.log() if line["level"] in ("warn", "error")] == []


@pytest.mark.envoy
def test_envoy_as_the_waypoint_notices_nothing(lab: Lab, envoy: Path) -> None:
    nodes = [lab.node(name, {**NO_DEADLINE, **ONE_WORKER}) for name in "ab"]
    # At Envoy's default size, one blocked stream can use up its window for the whole tunnel.
    waypoint = EnvoyWaypoint(lab, envoy, stream_window=1 << 20)
    client, server = nodes[0].pod("client"), nodes[1].pod("server", waypoint=waypoint.gateway)

    # Envoy itself ends a connection whose server has finished.
    states = [state for state in flows.STATES if state != "server_ended"]
    replace_in_turn(nodes, [way("waypoint", client, server)], states)

    assert waypoint.stats()["cluster.pods.upstream_cx_total"] > 0
    assert waypoint.peer_errors("goaway_sent", "close_notify") == []


@pytest.mark.needs("ztunnel")
def test_switching_to_ztunnel_fails_no_new_connection_and_culvert_serves_after_a_switch_back(
    lab: Lab, peers: dict[str, Path]
) -> None:
    mesh = Upgradable(lab)
    held, ours = flows_on(mesh.ways, ["streaming"]), mesh.a.proxy
    first_listeners = listeners(mesh.pod)

    with flows.dialling(dials(mesh.ways)):
        theirs = mesh.a.start_successor(program=peers["ztunnel"])
        theirs.wait_ready()
        with flows.under_way(held):
            ours.send_signal(signal.SIGTERM)
            wait_until(lambda: not listeners(mesh.pod) & first_listeners, "the listeners to close")
        flows.finish(held)
        assert ours.wait_exit() == 0
        mesh.a.start_successor().wait_ready()

    # What becomes of the connections that ztunnel has queued is its own affair.
    mesh.a.retire(theirs)
    assert handed_over(ours) == 0
    assert all(each.works() for each in mesh.ways)
