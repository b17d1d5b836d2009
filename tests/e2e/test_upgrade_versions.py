"""Hot restarts between this build and an older one, given with --with=older=PATH."""

from pathlib import Path

import flows
import pytest
from upgrades import (
    NO_DEADLINE,
    Upgradable,
    dials,
    flows_on,
    handed_over,
    handovers,
    through_a_gateway,
    through_a_waypoint,
)

from lab import Lab

pytestmark = pytest.mark.needs("older")


def test_live_connections_move_from_an_older_build_and_back(
    lab: Lab, peers: dict[str, Path]
) -> None:
    """Each node is upgraded in turn and then rolled back, so tunnels also join unlike builds."""
    older, newer = peers["older"].resolve(), lab.programs[0]
    assert older.read_bytes() != newer.read_bytes(), "--with=older names the build under test"
    lab.programs = [older]
    west = lab.node("west", {"NETWORK": "west", **NO_DEADLINE})
    mesh = Upgradable(lab)
    ways = [
        *mesh.ways,
        through_a_waypoint(lab, mesh.pod, mesh.b),
        through_a_gateway(lab, mesh.pod, west),
    ]
    held = flows_on(ways)
    # All six ways cross node a. Node b has both tunnelled ways and the waypoint's.
    ways_through = {mesh.a: 6, mesh.b: 3, west: 1}

    with flows.dialling(dials(ways)):
        for program in (newer, older):
            for node, count in ways_through.items():
                with flows.under_way(held):
                    predecessor = node.replace_proxy(program=program)
                assert predecessor.program != node.proxy.program == program
                assert handed_over(predecessor) >= count * len(flows.STATES)
                assert handovers(node.proxy, "in").keys() == {"moved"}

    flows.finish(held)
