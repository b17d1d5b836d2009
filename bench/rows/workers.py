"""How one busy pair of pods spreads over culvert's workers. The proxies may use every core."""

import contextlib
import functools

from bench import processes
from bench.plan import CULVERT, Plan, Row
from bench.results import Measure, Sample, Table, interleave
from bench.routes import Route, between, open_lab, two_pods
from bench.traffic import BULK_MEASURES, Load

_WORKER_COUNTS = (1, 2, 4, 8)
# A worker is in use if it does this much of an even share of the work.
_IN_USE = 0.25
_LOAD = Load("bulk", 16)


def _turn(plan: Plan, route: Route, workers: int) -> Sample:
    before = [processes.thread_seconds(pid) for pid in route.pids]
    sample = _LOAD.run(plan, route)
    for end, pid, earlier in zip(("sender", "receiver"), route.pids, before, strict=True):
        used = [seconds for seconds, _ in processes.busiest_threads(pid, earlier)[:workers]]
        sample[f"{end}_in_use"] = sum(each >= _IN_USE * sum(used) / workers for each in used)
        sample[f"{end}_busiest"] = 100 * used[0] / sum(used)
    return sample


def _spread(plan: Plan) -> Table:
    with contextlib.ExitStack() as labs:
        turns = {}
        for count in _WORKER_COUNTS:
            env = {"ZTUNNEL_WORKER_THREADS": str(count)}
            lab = labs.enter_context(open_lab(plan, CULVERT, env))
            route = between(lab, *two_pods(lab, plan.all_cpus))
            _LOAD.serve(plan, route)
            _LOAD.run(plan, route)
            name = "1 worker" if count == 1 else f"{count} workers"
            turns[name] = functools.partial(_turn, plan, route, count)
        samples = interleave(turns, plan.rounds)
    measures = [
        *BULK_MEASURES,
        Measure("sender_in_use", "workers in use, sender"),
        Measure("receiver_in_use", "workers in use, receiver"),
        Measure("sender_busiest", "busiest worker, sender, %"),
        Measure("receiver_busiest", "busiest worker, receiver, %"),
    ]
    return Table("Bulk, 16 connections, by number of workers", measures, samples)


ROWS: dict[str, Row] = {"workers": _spread}
