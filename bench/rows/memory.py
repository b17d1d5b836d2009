"""What a proxy holds while nothing happens. Every round starts fresh processes."""

import functools
import time
from collections.abc import Callable, Sequence

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample, Table, interleave
from bench.routes import open_lab, pinned_node, pod_to_pod
from bench.traffic import Load
from lab import LabError

_IDLE_CONNECTIONS = 8_000
_PODS = 50
# Allocators give memory back to the kernel after a delay, of up to 10 s in jemalloc.
_DECAY_SECONDS = 12
_REST_SECONDS = 5


def fresh_each_round(
    title: str, measures: Sequence[Measure], turn: Callable[[Plan, str], Sample]
) -> Row:
    """A row whose turns set up their own lab, and whose headline is a cost."""

    def run(plan: Plan) -> Table:
        turns = {name: functools.partial(turn, plan, name) for name in plan.meshes}
        return Table(title, measures, interleave(turns, plan.slow_rounds), higher_is_better=False)

    return run


def _settled_mib(pids: Sequence[int]) -> float:
    time.sleep(_DECAY_SECONDS)
    return sum(processes.memory_mib(pid, "RssAnon") for pid in pids)


def _idle(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab:
        route = pod_to_pod(plan, lab, contender)
        warm_up = Load("connect", 16)
        warm_up.serve(plan, route)
        warm_up.run(plan, route)
        before = _settled_mib(route.pids)
        hold = Load("hold", 16, seconds=60, limit=_IDLE_CONNECTIONS)
        with hold.running(plan, route) as sample:
            if sample["work"] != _IDLE_CONNECTIONS:
                raise LabError(f"{contender} opened only {sample['work']} connections")
            grown = _settled_mib(route.pids) - before
        return {"kib": 1024 * grown / _IDLE_CONNECTIONS / len(route.pids)}


def _rest(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender, {"ZTUNNEL_WORKER_THREADS": "2"}) as lab:
        node = pinned_node(plan, lab, "a")
        for number in range(_PODS):
            node.pod(f"pod-{number}")
        node.proxy.wait_ready()
        anonymous = _settled_mib([node.proxy.pid])
        before = node.proxy.cpu_seconds()
        time.sleep(_REST_SECONDS)
        return {
            "anonymous_mib": anonymous,
            "resident_mib": processes.memory_mib(node.proxy.pid, "VmRSS"),
            "cpu_us_per_second": 1e6 * (node.proxy.cpu_seconds() - before) / _REST_SECONDS,
        }


ROWS = {
    "idle": fresh_each_round(
        f"An idle connection, {_IDLE_CONNECTIONS:,} open",
        [Measure("kib", "anonymous KiB at each end")],
        _idle,
    ),
    "rest": fresh_each_round(
        f"At rest, {_PODS} pods, 2 workers",
        [
            Measure("anonymous_mib", "anonymous MiB"),
            Measure("resident_mib", "resident MiB"),
            Measure("cpu_us_per_second", "CPU µs a second"),
        ],
        _rest,
    ),
}
