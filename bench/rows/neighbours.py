"""What a pod that connects and sends flat out does to the round trips of the pods beside it."""

import functools
import time

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import between, open_lab, pinned_node
from bench.rows.memory import fresh_each_round
from bench.traffic import Load
from lab import apps

_BULK_CONNECTIONS, _CONNECTING = 4, 16
_NOISE_SECONDS = 3


def _turn(isolated: bool, plan: Plan, contender: str) -> Sample:
    """Unless `isolated`, two proxies share a core, and the pod calls the neighbour's server."""
    with open_lab(plan, contender) as lab:
        near = pinned_node(plan, lab, "a")
        far = near if isolated else pinned_node(plan, lab, "b")
        route = between(lab, near.pod("client"), far.pod("server"))
        noisy, called = near.pod("noisy"), far.pod("called") if isolated else route.server
        noise = {
            Load(mode, plan.scaled(count), seconds=_NOISE_SECONDS): between(lab, noisy, target)
            for mode, count, target in (
                ("bulk", _BULK_CONNECTIONS, far.pod("sink")),
                ("connect", _CONNECTING, called),
            )
        }
        trips = Load("trips", 1, seconds=1)
        trips.serve(plan, route)
        for load, way in noise.items():
            if way.server is not route.server:
                load.serve(plan, way)
        quiet = trips.run(plan, route)
        running = [
            apps.in_background(functools.partial(load.run, plan, way))
            for load, way in noise.items()
        ]
        time.sleep(1)
        sample = trips.run(plan, route)
        bulk, connect = (each.result() for each in running)
        return sample | {
            "factor": sample["p50_us"] / quiet["p50_us"],
            "gbits": bulk["gbits"],
            "connects": connect["per_second"],
            "mib": sum(processes.memory_mib(pid, "VmHWM") for pid in route.pids),
        }


def _row(isolated: bool, plan: Plan) -> Table:
    return fresh_each_round(
        f"Round trips beside a pod that sends on {plan.scaled(_BULK_CONNECTIONS)} connections "
        f"and opens {plan.scaled(_CONNECTING)} at a time, "
        f"through {'one proxy' if isolated else 'two proxies'}",
        [
            Measure("factor", "p50, times its quiet value"),
            Measure("p50_us", "p50, µs"),
            Measure("p99_us", "p99, µs"),
            Measure("gbits", "that pod's Gbit/s"),
            Measure("connects", "its connections a second"),
            Measure("mib", "peak resident MiB"),
        ],
        functools.partial(_turn, isolated),
    )(plan)


ROWS: dict[str, Row] = {
    "noisy": functools.partial(_row, False),
    "noisy-one-node": functools.partial(_row, True),
}
