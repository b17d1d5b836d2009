"""Whether windows fill a long path, whatever the workers and whatever idles beside them."""

import contextlib
import functools
import select
import socket
import statistics
import time
from collections.abc import Sequence

from bench.plan import DIRECT, Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import Route, over_long_link
from bench.traffic import BULK_MEASURES, Load, measure_interleaved
from lab import WAIT_TIMEOUT, LabError, apps, wait_until

_ROUND_TRIP_MILLISECONDS = (1, 40, 100, 300)
_WORKER_COUNTS = (1, 8, 16)
# A turn lasts long enough for slow start and for windows to grow.
_LEAST_TURN_SECONDS, _ROUND_TRIPS_A_TURN = 2.0, 25
_IDLE_CONNECTIONS, _ONCE_SENT_BYTES = 1_000, 512 << 10
_REPLY_PORT, _REPLY_BYTES, _REPLY_MILLISECONDS, _REPLIES_A_TURN = 9000, 1 << 20, 100, 3


def _send_to_each(connections: Sequence[socket.socket], size: int) -> None:
    left = {connection.fileno(): (connection, size) for connection in connections}
    writable = select.poll()
    for descriptor in left:
        writable.register(descriptor, select.POLLOUT)
    chunk = memoryview(bytes(size))
    while left:
        if not (ready := writable.poll(WAIT_TIMEOUT * 1000)):
            raise LabError(f"{len(left)} connections are stalled")
        for descriptor, _ in ready:
            connection, count = left.pop(descriptor)
            if count := count - connection.send(chunk[:count]):
                left[descriptor] = connection, count
            else:
                writable.unregister(descriptor)
    wait_until(lambda: not any(map(apps.unacknowledged, connections)), "the proxy to take it all")


def _one_stream(milliseconds: int, workers: int, idle: int, plan: Plan) -> Table:
    seconds = max(_LEAST_TURN_SECONDS, _ROUND_TRIPS_A_TURN * milliseconds / 1000)
    load = Load("bulk", 1, seconds=seconds)
    idle = idle and plan.scaled(idle)
    with contextlib.ExitStack() as stack:

        def prepare(route: Route) -> None:
            load.serve(plan, route)
            pool = [stack.enter_context(route.client.connect(route.address)) for _ in range(idle)]
            _send_to_each(pool, _ONCE_SENT_BYTES)

        samples = measure_interleaved(
            plan,
            plan.meshes,
            prepare,
            functools.partial(load.run, plan),
            make_route=functools.partial(over_long_link, milliseconds),
            env={"ZTUNNEL_WORKER_THREADS": str(workers)},
            rounds=plan.slow_rounds,
        )
    title = f"One stream at {milliseconds} ms; workers: {workers}; idle connections: {idle:,}"
    return Table(title, [BULK_MEASURES[1]], samples)


def _reply(size: int, connection: socket.socket) -> None:
    connection.recv(1)
    connection.sendall(bytes(size))


def _time_a_reply(route: Route, size: int) -> float:
    started = time.monotonic()
    with route.client.connect(route.server.at(_REPLY_PORT)) as connection:
        connection.sendall(b"x")
        apps.read_exactly(connection, size)
    return time.monotonic() - started


def _warm_reply(plan: Plan) -> Table:
    size = plan.scaled(_REPLY_BYTES)

    def prepare(route: Route) -> None:
        route.server.serve(_REPLY_PORT, functools.partial(_reply, size))

    def turn(route: Route) -> Sample:
        times = [_time_a_reply(route, size) for _ in range(_REPLIES_A_TURN)]
        return {"seconds": statistics.median(times)}

    samples = measure_interleaved(
        plan,
        [*plan.meshes, *plan.among(DIRECT)],
        prepare,
        turn,
        make_route=functools.partial(over_long_link, _REPLY_MILLISECONDS),
        rounds=plan.slow_rounds,
    )
    title = f"A reply of {size / (1 << 20):.3g} MiB on a warm tunnel at {_REPLY_MILLISECONDS} ms"
    return Table(title, [Measure("seconds", "seconds")], samples, higher_is_better=False)


ROWS: dict[str, Row] = {
    f"{milliseconds}ms-{workers}w{'-idle' if idle else ''}": functools.partial(
        _one_stream, milliseconds, workers, idle
    )
    for milliseconds in _ROUND_TRIP_MILLISECONDS
    for workers in _WORKER_COUNTS
    for idle in (0, _IDLE_CONNECTIONS)
} | {"warm-reply": _warm_reply}
