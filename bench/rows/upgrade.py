"""Replacing a proxy that holds many connections. Every round starts fresh processes."""

import contextlib
import functools
import json
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

from bench.plan import CULVERT, EPOLL, Plan, Row
from bench.results import Measure, Sample, Table, interleave
from bench.routes import Route, between, open_lab, pinned_node
from bench.traffic import next_line, serve
from lab import LabError
from lab.apps import authority

_CONNECTIONS = 10_000
_PATROL_SECONDS = 4
_LEAD_SECONDS = 0.2  # How long the load runs before the signal.
_POLL_SECONDS = 0.002

_MEASURES = [
    Measure("seconds", "seconds from SIGTERM to exit"),
    Measure("longest_trip_ms", "longest round trip, ms"),
    Measure("undisturbed_trip_ms", "the same with no upgrade"),
    Measure("longest_pause_ms", "longest pause by the proxy's clock, ms"),
]


@contextlib.contextmanager
def _patrol(plan: Plan, route: Route, connections: int) -> Iterator["subprocess.Popen[str]"]:
    serve(plan, route, "echo")
    options = [f"--to={authority(route.address)}", f"--connections={connections}", "--stepped"]
    command = [str(plan.load), "patrol", *options, f"--milliseconds={1000 * _PATROL_SECONDS}"]
    with route.client.spawn(command, cpus=[plan.load_cpu]) as client:
        try:
            next_line(client)
            yield client
        finally:
            client.kill()


def _go_on(clients: Sequence["subprocess.Popen[str]"]) -> None:
    for client in clients:
        client.send_signal(signal.SIGUSR1)


def _longest_trip_ms(clients: Sequence["subprocess.Popen[str]"]) -> float:
    """Returns the longest round trip, once each client has checked every connection."""
    reports = [json.loads(next_line(client)) for client in clients]
    _go_on(clients)
    for client in clients:
        next_line(client)
    return float(max(report["max_us"] for report in reports)) / 1000


def _turn(plan: Plan, contender: str, inbound: bool) -> Sample:
    settings = {"CONNECTION_TERMINATION_DEADLINE": "1m"}
    with open_lab(plan, contender, settings) as lab, contextlib.ExitStack() as stack:
        node, far_node = (pinned_node(plan, lab, name) for name in "ab")
        pairs = [(node.pod("near-1"), far_node.pod("far")), (node.pod("near-2"), lab.host("plain"))]
        routes = [between(lab, *pair[:: -1 if inbound else 1]) for pair in pairs]
        clients = [stack.enter_context(_patrol(plan, each, _CONNECTIONS // 2)) for each in routes]
        _go_on(clients)
        undisturbed = _longest_trip_ms(clients)
        old, new = node.proxy, node.start_successor()
        new.wait_ready()

        _go_on(clients)
        time.sleep(_LEAD_SECONDS)
        signalled = time.monotonic()
        old.send_signal(signal.SIGTERM)
        # The lab's own waits poll ever more slowly, which would round this time up.
        while old.running:
            if time.monotonic() > signalled + _PATROL_SECONDS - _LEAD_SECONDS:
                raise LabError(f"the handover outlasted the load:\n{old.output()[-1000:]}")
            time.sleep(_POLL_SECONDS)
        seconds = time.monotonic() - signalled

        longest = _longest_trip_ms(clients)
        scrape = new.metrics()
        moved = scrape.total("culvert_handover_connections_total", outcome="moved")
        if moved != _CONNECTIONS:
            raise LabError(f"{contender} moved only {moved:g} connections")
        return {
            "seconds": seconds,
            "longest_trip_ms": longest,
            "undisturbed_trip_ms": undisturbed,
            "longest_pause_ms": 1000 * scrape.total("culvert_handover_longest_pause_seconds"),
        }


def _row(plan: Plan, inbound: bool) -> Table:
    turns = {c: functools.partial(_turn, plan, c, inbound) for c in plan.among(CULVERT, EPOLL)}
    side = "inbound, half of them plaintext" if inbound else "outbound, half of them passthrough"
    title = f"An upgrade with {_CONNECTIONS:,} connections {side}"
    return Table(title, _MEASURES, interleave(turns, plan.slow_rounds), higher_is_better=False)


ROWS: dict[str, Row] = {
    "upgrade": functools.partial(_row, inbound=False),
    "upgrade-inbound": functools.partial(_row, inbound=True),
}
