"""What work on the control side adds to the latency of small round trips.

One proxy serves both pods. Its worker shares a core with the load, and its other threads share the
second core with the lab, so that the scheduler passes no delay from one side to the other.
"""

import functools
import threading
import time
from collections.abc import Callable

from bench.large_mesh import TransientWorkloads, load_large_mesh, updates
from bench.plan import Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import Route, between
from bench.traffic import Load, measure_interleaved, pin_worker, serve
from lab import Lab, LabError
from lab.apps import in_background
from lab.proxy import ADMIN_PORT, METRICS_PORT

_WORKLOADS = 100_000
_UPDATES_A_SECOND = 1_000
_SERIES, _SERIES_A_WORKLOAD = 50_000, 4
_TURN_SECONDS = 1.0

Step = Callable[[], None]  # One piece of control work, which is repeated for a whole turn.
Disturbance = Callable[[Plan, Route], Step]


def _one_node(plan: Plan, lab: Lab, _contender: str) -> Route:
    node = lab.node("a", cpus=[plan.load_cpu])
    return between(lab, node.pod("client"), node.pod("server"))


def _updating(_plan: Plan, route: Route) -> Step:
    load_large_mesh(route.lab, _WORKLOADS)
    changes = updates(_WORKLOADS)
    due = 0.0

    def step() -> None:
        nonlocal due
        if (now := time.monotonic()) > due + _TURN_SECONDS / 2:
            due = now  # A new turn. Within one, late updates catch up.
        time.sleep(max(due - now, 0))
        route.lab.xds.push(next(changes))
        due += 1 / _UPDATES_A_SECOND

    return step


def _fetching(route: Route, port: int, path: str) -> Step:
    def step() -> None:
        if (status := route.lab.proxies[0].http(port, path)[0]) != 200:
            raise LabError(f"{path} answered {status}")

    return step


def _scraping(plan: Plan, route: Route) -> Step:
    outside = between(route.lab, route.client, route.lab.host("outside"))
    serve(plan, outside, "echo")
    TransientWorkloads(route.lab, route.client, outside.server).add_and_connect(
        _SERIES // _SERIES_A_WORKLOAD
    )
    series = route.lab.proxies[0].http(METRICS_PORT, "/metrics")[1].count("\nistio_tcp_")
    if series < _SERIES:
        raise LabError(f"the proxy has {series} series, not {_SERIES}")
    return _fetching(route, METRICS_PORT, "/metrics")


def _dumping(_plan: Plan, route: Route) -> Step:
    load_large_mesh(route.lab, _WORKLOADS)
    return _fetching(route, ADMIN_PORT, "/config_dump")


def _repeat(step: Step, stop: threading.Event) -> float:
    """Returns the steps a second."""
    started, count = time.monotonic(), 0
    while not stop.is_set():
        step()
        count += 1
    return count / (time.monotonic() - started)


def _measure(title: str, disturbance: Disturbance, plan: Plan) -> Table:
    load = Load("trips", 1, seconds=_TURN_SECONDS, cpu=plan.proxy_cpu)
    steps: dict[Lab, Step] = {}

    def prepare(route: Route) -> None:
        load.serve(plan, route)
        pin_worker(plan, route, load, route.pids[0])
        steps[route.lab] = disturbance(plan, route)

    def turn(route: Route) -> Sample:
        quiet = load.run(plan, route)["p99_us"]
        stop = threading.Event()
        rate = in_background(lambda: _repeat(steps[route.lab], stop))
        try:
            busy = load.run(plan, route)["p99_us"]
        finally:
            stop.set()
        return {
            "busy": busy,
            "quiet": quiet,
            "rise": 100 * (busy / quiet - 1),
            "rate": rate.result(),
        }

    measures = [
        Measure("busy", "p99 meanwhile, µs"),
        Measure("quiet", "p99 otherwise, µs"),
        Measure("rise", "rise, %", compared=False),
        Measure("rate", "done a second", compared=False),
    ]
    samples = measure_interleaved(plan, plan.meshes, prepare, turn, make_route=_one_node)
    return Table(f"Round trips during {title}", measures, samples, higher_is_better=False)


ROWS: dict[str, Row] = {
    "updates": functools.partial(_measure, f"{_UPDATES_A_SECOND:,} updates a second", _updating),
    "scrapes": functools.partial(_measure, f"scrapes of {_SERIES:,} series", _scraping),
    "dumps": functools.partial(_measure, f"dumps of {_WORKLOADS:,} workloads", _dumping),
}
