"""Pod to pod in mutual TLS, beside every other way to carry the same bytes."""

from bench.plan import BARE, CULVERT, EPOLL, HAPROXY, PEER, RELAYS, Plan, Row
from bench.results import Table
from bench.traffic import Load, measure_load


def _row(title: str, load: Load) -> Row:
    def run(plan: Plan) -> Table:
        contenders = plan.among(CULVERT, EPOLL, PEER, BARE, HAPROXY, RELAYS)
        return Table(title, load.measures, measure_load(plan, contenders, load))

    return run


ROWS = {
    "bulk-1": _row("Bulk, 1 connection", Load("bulk", 1)),
    "bulk-16": _row("Bulk, 16 connections", Load("bulk", 16)),
    "trips-1": _row("128 B round trips, 1 connection", Load("trips", 1)),
    "trips-64": _row("128 B round trips, 64 connections", Load("trips", 64)),
    "connect": _row("A new connection for each trip, 16 at once", Load("connect", 16)),
}
