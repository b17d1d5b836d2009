"""Runs culvert_load over a route, and charges the route's processes for it."""

import contextlib
import functools
import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench import processes
from bench.plan import Plan
from bench.results import Measure, Sample, Samples, interleave
from bench.routes import SERVER_PORT, Route, open_lab, pod_to_pod, start_listener
from lab import Lab, LabError
from lab.apps import authority

# Work that a proxy puts off, such as writing its log, is still charged to it.
_SETTLE_SECONDS = 0.05

BULK_MEASURES = (Measure("gb_per_cpu_second", "GB per CPU second"), Measure("gbits", "Gbit/s"))
TRIP_MEASURES = (
    Measure("per_cpu_second", "trips per CPU second"),
    Measure("per_second", "trips a second"),
    Measure("p50_us", "p50, µs"),
    Measure("p99_us", "p99, µs"),
)

MakeRoute = Callable[[Plan, Lab, str], Route]
Turn = Callable[[Route], Sample]


@dataclass(frozen=True)
class Load:
    mode: str  # Of culvert_load.
    connections: int
    seconds: float | None = None  # In place of the plan's.
    limit: int | None = None
    cpu: int | None = None  # In place of the plan's core for load.

    @property
    def measures(self) -> Sequence[Measure]:
        return BULK_MEASURES if self.mode == "bulk" else TRIP_MEASURES

    def serve(self, plan: Plan, route: Route) -> None:
        serve(plan, route, "sink" if self.mode == "bulk" else "echo", self.cpu)

    def run(self, plan: Plan, route: Route) -> Sample:
        with self.running(plan, route) as sample:
            return sample

    @contextlib.contextmanager
    def running(self, plan: Plan, route: Route) -> Iterator[Sample]:
        """Does the work, and leaves its connections open for the length of the block."""
        options = [
            f"--to={authority(route.address)}",
            f"--connections={self.connections}",
            f"--milliseconds={round(1000 * (self.seconds or plan.seconds))}",
            *([f"--limit={self.limit}"] if self.limit else []),
        ]
        cpus = [plan.load_cpu if self.cpu is None else self.cpu]
        with route.client.spawn([plan.load, self.mode, *options, "--stepped"], cpus=cpus) as client:
            try:
                next_line(client)
                with charged(route) as cost:
                    client.send_signal(signal.SIGUSR1)
                    report = json.loads(next_line(client))
                yield report | rates(report["work"], report["seconds"], cost())
            finally:
                client.kill()


def pin_worker(plan: Plan, route: Route, load: Load, pid: int) -> None:
    """Moves the thread of `pid` that carries the load, and no other, to the proxies' core."""
    before = processes.thread_seconds(pid)
    load.run(plan, route)
    _, worker = processes.busiest_threads(pid, before)[0]
    processes.pin(worker, plan.proxy_cpu)


def serve(plan: Plan, route: Route, mode: str, cpu: int | None = None) -> None:
    command = [str(plan.load), mode, f"--listen=0.0.0.0:{SERVER_PORT}"]
    start_listener(route.server, command, SERVER_PORT, plan.load_cpu if cpu is None else cpu)


@contextlib.contextmanager
def charged(route: Route) -> Iterator[Callable[[], float]]:
    """Yields a function that, after the block, gives the CPU seconds that the route used in it."""
    time.sleep(_SETTLE_SECONDS)
    readings = [processes.cpu_seconds(route.pids)]
    yield lambda: readings[1] - readings[0]
    time.sleep(_SETTLE_SECONDS)
    readings.append(processes.cpu_seconds(route.pids))


def rates(work: float, seconds: float, cpu_seconds: float) -> Sample:
    """`work` is bytes or trips."""
    per_cpu_second = work / cpu_seconds if cpu_seconds else 0.0
    return {
        "cpu_seconds": cpu_seconds,
        "per_cpu_second": per_cpu_second,
        "per_second": work / seconds,
        "gb_per_cpu_second": per_cpu_second / 1e9,
        "gbits": 8 * work / seconds / 1e9,
    }


def measure_interleaved(
    plan: Plan,
    contenders: Sequence[str],
    prepare: Callable[[Route], None],
    turn: Turn,
    *,
    make_route: MakeRoute = pod_to_pod,
    env: Mapping[str, str] | None = None,
    rounds: int | None = None,
) -> Samples:
    """Sets every contender up, gives each a turn that does not count, and then interleaves them."""
    with contextlib.ExitStack() as labs:
        turns = {}
        for name in contenders:
            route = make_route(plan, labs.enter_context(open_lab(plan, name, env)), name)
            prepare(route)
            turns[name] = functools.partial(_named_turn, name, turn, route)
            turns[name]()
        return interleave(turns, rounds or plan.rounds)


def measure_load(
    plan: Plan, contenders: Sequence[str], load: Load, make_route: MakeRoute = pod_to_pod
) -> Samples:
    """Like measure_interleaved, with `load` as each turn."""
    prepare, turn = functools.partial(load.serve, plan), functools.partial(load.run, plan)
    return measure_interleaved(plan, contenders, prepare, turn, make_route=make_route)


def _named_turn(name: str, turn: Turn, route: Route) -> Sample:
    try:
        return turn(route)
    except LabError as error:
        logs = "".join(proxy.output()[-1000:] for proxy in route.lab.proxies)
        raise LabError(f"{name}: {error}\n{logs}") from error


def next_line(client: "subprocess.Popen[str]") -> str:
    """The wait is bounded by the client, which gives up when its connections stall."""
    if client.stdout and (line := client.stdout.readline()):
        return str(line)
    raise LabError(client.communicate()[1].strip())
