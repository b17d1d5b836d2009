"""What slow readers, stalled streams, a noisy neighbour and a burst of connections cost."""

import contextlib
import dataclasses
import functools
import resource
import select
import signal
import socket
import time
from collections.abc import Sequence

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample
from bench.routes import Route, between, open_lab, pod_to_pod
from bench.rows.memory import fresh_each_round
from bench.traffic import Load
from lab import WAIT_TIMEOUT, LabError, apps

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
_PAUSED_DOWNLOADS, _PAUSED_AFTER_BYTES, _PAUSE_MILLISECONDS = 60, 8 << 20, 50
_PAUSED_SETTINGS = {"CONNECTION_TERMINATION_DEADLINE": "1m"}
_HANDOVERS = "culvert_handover_connections_total"

Pair = tuple[socket.socket, socket.socket]


def _pairs(stack: contextlib.ExitStack, route: Route, count: int) -> list[Pair]:
    """Returns the client's and the server's end of each connection."""
    with route.server.listen(_PORT) as listener:
        return [
            (
                stack.enter_context(route.client.connect(route.server.at(_PORT))),
                stack.enter_context(route.server.accept(listener)),
            )
            for _ in range(count)
        ]


def _pour(writers: Sequence[socket.socket], milliseconds: int) -> None:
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
        readers, writers = zip(*_pairs(stack, route, _SLOW_READERS), strict=True)
        started = time.monotonic()
        for step in range(_SLOW_SECONDS * _READS_A_SECOND):
            _pour(writers, 10)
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
        pairs = _pairs(stack, route, _STALLED_STREAMS)
        _pour([end for pair in pairs for end in pair], _BLOCKED_MILLISECONDS)
        beside = trips.run(plan, route)
        return {
            "p99_factor": beside["p99_us"] / alone["p99_us"],
            "p50_factor": beside["p50_us"] / alone["p50_us"],
            "p99_us": beside["p99_us"],
            "p50_us": beside["p50_us"],
        }


def _noisy(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab:
        route = pod_to_pod(plan, lab, contender)
        noisy, sink = lab.nodes[0].pod("noisy"), lab.nodes[1].pod("sink")
        to_sink, to_echo = between(lab, noisy, sink), between(lab, noisy, route.server)
        trips = Load("trips", 1, seconds=1)
        bulk, connect = Load("bulk", 4, seconds=4), Load("connect", 16, seconds=4)
        trips.serve(plan, route)
        bulk.serve(plan, to_sink)
        trips.run(plan, route)
        noise = [
            apps.in_background(functools.partial(load.run, plan, way))
            for load, way in ((bulk, to_sink), (connect, to_echo))
        ]
        time.sleep(1)
        sample = trips.run(plan, route)
        for each in noise:
            each.result()
        return sample


def _push_through_some(stack: contextlib.ExitStack, route: Route) -> None:
    for near, far in _pairs(stack, route, _BULK_CONNECTIONS):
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


def _paused_upgrade(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender, _PAUSED_SETTINGS) as lab, contextlib.ExitStack() as stack:
        route = pod_to_pod(plan, lab, contender)
        for reader, writer in _pairs(stack, route, _PAUSED_DOWNLOADS):
            sent = apps.in_background(functools.partial(writer.sendall, bytes(_PAUSED_AFTER_BYTES)))
            apps.read_exactly(reader, _PAUSED_AFTER_BYTES)
            sent.result()
            _pour([writer], _PAUSE_MILLISECONDS)
        node = lab.nodes[0]
        old, new = node.proxy, node.start_successor()
        new.wait_ready()
        before = peak = processes.memory_mib(old.pid, "VmHWM")
        started = time.monotonic()
        old.send_signal(signal.SIGTERM)
        while old.running and time.monotonic() < started + WAIT_TIMEOUT:
            with contextlib.suppress(OSError, StopIteration):  # It has just exited.
                peak = processes.memory_mib(old.pid, "VmHWM")
            time.sleep(0.001)
        seconds = time.monotonic() - started
        new.wait_metric(_HANDOVERS, _PAUSED_DOWNLOADS, direction="in", outcome="moved")
        return {
            "factor": peak / before,
            "before": before,
            "successor": processes.memory_mib(new.pid, "VmHWM"),
            "seconds": seconds,
        }


_PAUSED_UPGRADE = fresh_each_round(
    f"An upgrade with {_PAUSED_DOWNLOADS} paused downloads",
    [
        Measure("factor", "the predecessor's peak, times that before"),
        Measure("before", "resident MiB before"),
        Measure("successor", "the successor's peak, MiB"),
        Measure("seconds", "seconds from SIGTERM to exit"),
    ],
    _paused_upgrade,
)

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
    # The peer hands nothing over.
    "paused-upgrade": lambda plan: _PAUSED_UPGRADE(dataclasses.replace(plan, peer=None)),
    "noisy": fresh_each_round(
        "Round trips beside a pod that connects and sends flat out",
        [Measure("p99_us", "p99, µs"), Measure("p50_us", "p50, µs")],
        _noisy,
    ),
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
