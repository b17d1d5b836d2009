"""What changes of policy cost a node that holds many connections.

The measured proxy serves the busy pod and two neighbours. Its worker shares a core with their round
trips, and its other threads share the second with the callers' proxy and the lab.
"""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import between, open_lab
from bench.rows.memory import fresh_each_round
from bench.traffic import Load, pin_worker, serve
from lab import Lab, LabError, Proxy
from lab.apps import in_background
from lab.model import Authorization, Match

_CONNECTIONS, _POLICIES, _CHANGES_A_SECOND = 10_000, 1_000, 50
_SECONDS = 2
_TENANT = "tenant"
_LONGEST_CUT_SECONDS = 120
_POLL_SECONDS = 0.02
_LONG_TURNS = "culvert_worker_long_turns_total"


def _deny(name: str, namespace: str, principal: str) -> Authorization:
    return Authorization(name, "DENY", [Match(principals=[principal])], namespace=namespace)


def _unrelated_policies() -> Iterator[Authorization]:
    for number in itertools.count():
        yield _deny("changing", "elsewhere", f"cluster.local/ns/elsewhere/sa/{number}")


def _change(lab: Lab, policies: Iterator[Authorization], rate: int) -> None:
    started = time.monotonic()
    for number in range(_SECONDS * rate):
        time.sleep(max(started + number / rate - time.monotonic(), 0))
        lab.xds.push(next(policies))
    lab.xds.apply(next(policies))


def _wait_until_quiet(proxy: Proxy) -> None:
    """A proxy may acknowledge a change before it has done the work."""
    for _ in range(10 * _LONGEST_CUT_SECONDS):
        before = processes.cpu_seconds([proxy.pid])
        time.sleep(0.1)
        if processes.cpu_seconds([proxy.pid]) - before < 0.02:
            return
    raise LabError("the proxy stays busy")


def _time_a_cut(lab: Lab, proxy: Proxy, policy: Authorization, connections: int) -> float:
    """Each connection that is cut closes the proxy's socket to the application."""

    def descriptors() -> int:
        return sum(1 for _ in Path(f"/proc/{proxy.pid}/fd").iterdir())

    goal = descriptors() - connections
    started = time.monotonic()
    lab.xds.push(policy)
    while descriptors() > goal:
        if time.monotonic() > started + _LONGEST_CUT_SECONDS:
            raise LabError(f"{descriptors() - goal} denied connections are still open")
        time.sleep(_POLL_SECONDS)
    return time.monotonic() - started


def _turn(connections: int, policies: int, rate: int, plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab, contextlib.ExitStack() as held:
        near, far = (lab.node(name, cpus=[plan.load_cpu]) for name in "ab")
        proxy, busy = far.proxy, far.pod("busy", namespace=_TENANT)
        callers = [near.pod("denied"), near.pod("allowed")]
        neighbours = between(lab, far.pod("client"), far.pod("server"))
        trips = Load("trips", 1, seconds=_SECONDS, cpu=plan.proxy_cpu)
        trips.serve(plan, neighbours)
        pin_worker(plan, neighbours, Load("trips", 1), proxy.pid)
        routes = [between(lab, caller, busy) for caller in callers]
        serve(plan, routes[0], "echo")
        hold = Load("hold", 16, seconds=_LONGEST_CUT_SECONDS, limit=connections // 2)
        for route in routes:
            held.enter_context(hold.running(plan, route))
        names = [f"cluster.local/ns/other/sa/{number}" for number in range(policies)]
        lab.xds.apply(*(_deny(f"deny-{n}", _TENANT, name) for n, name in enumerate(names)))
        _wait_until_quiet(proxy)

        unrelated = _unrelated_policies()
        before = processes.cpu_seconds([proxy.pid])
        _change(lab, unrelated, rate)
        _wait_until_quiet(proxy)
        cpu_seconds = processes.cpu_seconds([proxy.pid]) - before

        quiet = trips.run(plan, neighbours)
        changing = in_background(lambda: _change(lab, unrelated, rate))
        meanwhile = trips.run(plan, neighbours)
        changing.result()
        _wait_until_quiet(proxy)

        long_turns = proxy.metrics().total(_LONG_TURNS)
        during_cut = in_background(lambda: trips.run(plan, neighbours))
        time.sleep(_SECONDS / 4)
        # The last of the policies, and the oldest of the connections, are the worst case.
        denial = _deny("deny-last", _TENANT, callers[0].principal)
        cut_seconds = _time_a_cut(lab, proxy, denial, connections // 2)
        return {
            "cpu_ms": 1000 * cpu_seconds / _SECONDS,
            "p99_factor": meanwhile["p99_us"] / quiet["p99_us"],
            "cut_seconds": cut_seconds,
            "longest_trip_ms": during_cut.result()["max_us"] / 1000,
            "long_turns": proxy.metrics().total(_LONG_TURNS) - long_turns,
            "mib": processes.memory_mib(proxy.pid, "RssAnon"),
        }


def _row(connections: int, policies: int, rate: int, plan: Plan) -> Table:
    return fresh_each_round(
        f"{connections:,} connections under {policies:,} policies; {rate} other changes a second",
        [
            Measure("cpu_ms", "CPU ms a second"),
            Measure("p99_factor", "a neighbour's p99, times its quiet value"),
            Measure("cut_seconds", "seconds to cut the half that a new policy denies"),
            Measure("longest_trip_ms", "the neighbour's longest trip meanwhile, ms"),
            Measure("long_turns", "culvert's turns over 10 ms meanwhile", compared=False),
            Measure("mib", "anonymous MiB"),
        ],
        lambda plan, contender: _turn(connections, policies, rate, plan, contender),
    )(plan)


ROWS: dict[str, Row] = {
    "policies": lambda plan: _row(
        _CONNECTIONS, plan.scaled(_POLICIES), plan.scaled(_CHANGES_A_SECOND), plan
    ),
    "policies-connections": lambda plan: _row(
        plan.scaled(_CONNECTIONS), _POLICIES, _CHANGES_A_SECOND, plan
    ),
}
