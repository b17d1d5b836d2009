"""What slow readers, stalled streams and a burst of connections cost."""

import contextlib
import dataclasses
import functools
import resource
import select
import socket
import time
from collections.abc import Sequence

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample
from bench.routes import Route, open_lab, pod_to_pod
from bench.rows.memory import fresh_each_round
from bench.traffic import Load
from lab import LabError, apps

_PORT = 9000
_SLOW_READERS, _SLOW_BYTES_A_SECOND, _SLOW_SECONDS = 100, 50_000, 10
_READS_A_SECOND = 10
_STALLED_STREAMS = 32
_BLOCKED_MILLISECONDS = 500
_BURSTS = 5
# One pod gets no more than about two thirds of the limit on open files.
_BURST_CONNECTIONS = min(20_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] * 3 // 5)
_BULK_CONNECTIONS, _BULK_BYTES = 10, 20_000_000
_RETURN_SECONDS = 15

Pair = tuple[socket.socket, socket.socket]


def open_pairs(stack: contextlib.ExitStack, route: Route, count: int) -> list[Pair]:
    """Returns the client's and the server's end of each connection."""
    with route.server.listen(_PORT) as listener:
        return [
            (
                stack.enter_context(route.client.connect(route.server.at(_PORT))),
                stack.enter_context(route.server.accept(listener)),
            )
            for _ in range(count)
        ]


def pour(writers: Sequence[socket.socket], milliseconds: int) -> None:
    """Writes until none has had room for that long."""
    by_descriptor = {writer.fileno(): writer for writer in writers}
    writable = select.poll()
    for descriptor in by_descriptor:
        writable.register(descriptor, select.POLLOUT)
    chunk = bytes(apps.CHUNK_BYTES)
    while ready := writable.poll(milliseconds):
        for descriptor, _ in ready:
            by_descriptor[descriptor].send(chunk)


def _anonymous_mib(route: Route) -> list[float]:
    return [processes.memory_mib(pid, "RssAnon") for pid in route.pids]


def _slow_readers(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab, contextlib.ExitStack() as stack:
        route = pod_to_pod(plan, lab, contender)
        before = peak = sum(_anonymous_mib(route))
        readers, writers = zip(*open_pairs(stack, route, _SLOW_READERS), strict=True)
        started = time.monotonic()
        for step in range(_SLOW_SECONDS * _READS_A_SECOND):
            pour(writers, 10)
            time.sleep(max(started + step / _READS_A_SECOND - time.monotonic(), 0))
            for reader in readers:
                apps.read_exactly(reader, _SLOW_BYTES_A_SECOND // _READS_A_SECOND)
            peak = max(peak, sum(_anonymous_mib(route)))
        return {"grown_mib": peak - before, "peak_mib": peak}


def _stalled(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab, contextlib.ExitStack() as stack:
        route = pod_to_pod(plan, lab, contender)
        trips = Load("trips", 1, seconds=1)
        trips.serve(plan, route)
        trips.run(plan, route)
        alone = trips.run(plan, route)
        pairs = open_pairs(stack, route, _STALLED_STREAMS)
        pour([end for pair in pairs for end in pair], _BLOCKED_MILLISECONDS)
        beside = trips.run(plan, route)
        return {
            "p99_factor": beside["p99_us"] / alone["p99_us"],
            "p50_factor": beside["p50_us"] / alone["p50_us"],
            "p99_us": beside["p99_us"],
            "p50_us": beside["p50_us"],
        }


def _push_through_some(stack: contextlib.ExitStack, route: Route) -> None:
    for near, far in open_pairs(stack, route, _BULK_CONNECTIONS):
        sent = apps.in_background(functools.partial(near.sendall, bytes(_BULK_BYTES)))
        apps.read_exactly(far, _BULK_BYTES)
        sent.result()


def _bursts(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab:
        route = pod_to_pod(plan, lab, contender)
        warm_up = Load("connect", 16)
        warm_up.serve(plan, route)
        cold = _anonymous_mib(route)
        # A proxy that has carried any traffic has its receive buffers and its caches.
        warm_up.run(plan, route)
        with contextlib.ExitStack() as stack:
            _push_through_some(stack, route)
        time.sleep(_RETURN_SECONDS)
        warm = _anonymous_mib(route)

        def most_above(level: Sequence[float]) -> float:
            return max(now - then for now, then in zip(_anonymous_mib(route), level, strict=True))

        hold = Load("hold", 16, seconds=120, limit=_BURST_CONNECTIONS)
        rounds = []
        for _ in range(_BURSTS):
            with hold.running(plan, route) as sample, contextlib.ExitStack() as stack:
                if sample["work"] != _BURST_CONNECTIONS:
                    raise LabError(f"{contender} opened only {sample['work']} connections")
                _push_through_some(stack, route)
                time.sleep(_RETURN_SECONDS)
                idle = most_above(warm)
            time.sleep(_RETURN_SECONDS)
            rounds.append({"left": most_above(warm), "cold": most_above(cold), "idle": idle})
        return {key: max(each[key] for each in rounds) for key in rounds[0]}


_STALLED = fresh_each_round(
    f"Round trips beside {_STALLED_STREAMS} streams that are stalled both ways",
    [
        Measure("p99_factor", "p99, times that without them"),
        Measure("p50_factor", "p50, times that without them"),
        Measure("p99_us", "p99, µs"),
        Measure("p50_us", "p50, µs"),
    ],
    _stalled,
)

ROWS: dict[str, Row] = {
    "slow-readers": fresh_each_round(
        f"{_SLOW_READERS} readers of {_SLOW_BYTES_A_SECOND // 1000} kB/s, both proxies together",
        [Measure("grown_mib", "anonymous MiB added"), Measure("peak_mib", "anonymous MiB in all")],
        _slow_readers,
    ),
    # The peer's round trips would never end.
    "stalled": lambda plan: _STALLED(dataclasses.replace(plan, peer=None)),
    "bursts": fresh_each_round(
        f"The worst of {_BURSTS} bursts of {_BURST_CONNECTIONS:,} connections, in either proxy",
        [
            Measure("left", f"anonymous MiB left after {_RETURN_SECONDS} s"),
            Measure("cold", "the same, from before any traffic"),
            Measure("idle", "anonymous MiB while they idle"),
        ],
        _bursts,
    ),
}
