"""The other ways through a proxy: plaintext, cold tunnels, a long link and a waypoint."""

import functools
import time

from bench.plan import DIRECT, MissingProgramError, Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import Route, between, connections_dialled, over_long_link, pinned_node, two_pods
from bench.traffic import BULK_MEASURES, Load, MakeRoute, measure_interleaved, measure_load
from lab import Lab, LabError
from lab.envoy import EnvoyWaypoint
from lab.model import Authorization, Match

_DELAY_MILLISECONDS = 20
# Long enough for slow start and for windows to grow, at 40 ms a round trip.
_DELAYED_TURN_SECONDS = 3.0
_POOL_TIMEOUT_SECONDS = 0.2


def _passthrough(plan: Plan, lab: Lab, _contender: str) -> Route:
    return between(lab, pinned_node(plan, lab, "a").pod("client"), lab.host("server"))


def _inbound_plaintext(plan: Plan, lab: Lab, _contender: str) -> Route:
    return between(lab, lab.host("client"), pinned_node(plan, lab, "b").pod("server"))


def _through_waypoint(plan: Plan, lab: Lab, _contender: str) -> Route:
    """Envoy shares the core of the load, and its CPU time is not part of the cost."""
    if plan.envoy is None:
        raise MissingProgramError("Envoy (--envoy)")
    client, server = two_pods(lab, [plan.proxy_cpu])
    waypoint = EnvoyWaypoint(lab, plan.envoy, cpus=[plan.load_cpu])
    # Going round the waypoint would be faster, so it must be impossible.
    lab.xds.apply(Authorization("direct", "DENY", [Match(principals=[client.principal])]))
    server.update(waypoint=waypoint.gateway)
    return between(lab, client, server)


def _row(title: str, load: Load, make_route: MakeRoute) -> Row:
    return lambda plan: Table(
        title, load.measures, measure_load(plan, plan.meshes, load, make_route)
    )


def _long_link(plan: Plan) -> Table:
    load = Load("bulk", 1, seconds=_DELAYED_TURN_SECONDS)
    samples = measure_interleaved(
        plan,
        [*plan.meshes, *plan.among(DIRECT)],
        functools.partial(load.serve, plan),
        functools.partial(load.run, plan),
        make_route=functools.partial(over_long_link, 2 * _DELAY_MILLISECONDS),
        rounds=plan.slow_rounds,
    )
    title = f"Bulk, 1 connection, {_DELAY_MILLISECONDS} ms of delay each way"
    return Table(title, [BULK_MEASURES[1]], samples)


def _cold_tunnels(plan: Plan) -> Table:
    """A tunnel takes one stream, and connections stay open, so each needs its own handshake."""
    load = Load("hold", 16)

    def turn(route: Route) -> Sample:
        time.sleep(3 * _POOL_TIMEOUT_SECONDS)  # For the last turn's tunnels to close.
        before = connections_dialled(route.client)
        sample = load.run(plan, route)
        tunnels = connections_dialled(route.client) - before - sample["work"]
        if tunnels != sample["work"]:
            raise LabError(f"{sample['work']} connections took {tunnels} new tunnels")
        return sample

    env = {
        "POOL_MAX_STREAMS_PER_CONNECTION": "1",
        "POOL_UNUSED_RELEASE_TIMEOUT": f"{round(1000 * _POOL_TIMEOUT_SECONDS)}ms",
    }
    samples = measure_interleaved(
        plan, plan.meshes, functools.partial(load.serve, plan), turn, env=env
    )
    measures = [
        Measure("per_cpu_second", "handshakes per CPU second"),
        Measure("per_second", "handshakes a second"),
    ]
    return Table("Cold tunnels, 16 at once", measures, samples)


ROWS: dict[str, Row] = {
    "passthrough": _row("Passthrough, bulk", Load("bulk", 1), _passthrough),
    "plaintext": _row("Inbound plaintext, bulk", Load("bulk", 1), _inbound_plaintext),
    "cold": _cold_tunnels,
    "delay": _long_link,
    "waypoint-bulk": _row("Envoy waypoint, bulk", Load("bulk", 1), _through_waypoint),
    "waypoint-trips": _row("Envoy waypoint, 64 round trips", Load("trips", 64), _through_waypoint),
}
