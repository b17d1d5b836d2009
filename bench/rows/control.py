"""The control side: taking in a large mesh, and forgetting workloads that have gone."""

import functools
import time

from bench import processes
from bench.large_mesh import TransientWorkloads, load_large_mesh, updates
from bench.plan import Plan, Row
from bench.results import Measure, Sample
from bench.routes import between, open_lab, pinned_node
from bench.rows.memory import fresh_each_round
from bench.traffic import serve
from lab.proxy import METRICS_PORT

_START_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.01
_UPDATES = 500

_VISITORS_A_BATCH, _BATCHES_A_STAGE, _STAGES = 1_000, 10, 3
_METRICS_TTL_SECONDS = 1


def _large_mesh(workloads: int, plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender) as lab:
        load_large_mesh(lab, workloads)
        started = time.monotonic()
        proxy = pinned_node(plan, lab, "a").proxy
        # The lab's own waits poll ever more slowly, which would round this time up.
        while proxy.readiness() != "ready\n":
            if not proxy.running or time.monotonic() > started + _START_TIMEOUT_SECONDS:
                proxy.wait_ready()
            time.sleep(_POLL_SECONDS)
        lab.xds.wait_for_proxies(1)  # Readiness may follow the first of several responses.
        sample = {"ready_seconds": time.monotonic() - started, "cpu_seconds": proxy.cpu_seconds()}
        sample["peak_mib"] = processes.memory_mib(proxy.pid, "VmHWM")
        time.sleep(1)  # For what the first responses left to be freed.
        before = proxy.cpu_seconds()
        for _, workload in zip(range(_UPDATES), updates(workloads), strict=False):
            lab.xds.apply(workload)
        return sample | {"update_us": 1e6 * (proxy.cpu_seconds() - before) / _UPDATES}


def _large_mesh_row(workloads: int) -> Row:
    measures = [
        Measure("peak_mib", "peak resident MiB"),
        Measure("ready_seconds", "seconds until ready"),
        Measure("cpu_seconds", "CPU seconds until ready"),
        Measure("update_us", "CPU µs an update"),
    ]
    turn = functools.partial(_large_mesh, workloads)
    return fresh_each_round(f"Starting with {workloads:,} workloads", measures, turn)


def _churn(plan: Plan, contender: str) -> Sample:
    with open_lab(plan, contender, {"CULVERT_METRICS_TTL": f"{_METRICS_TTL_SECONDS}s"}) as lab:
        node = pinned_node(plan, lab, "a")
        route = between(lab, node.pod("client"), lab.host("server"))
        serve(plan, route, "echo")
        transient = TransientWorkloads(lab, route.client, route.server)
        sample = {}
        for stage in range(1, _STAGES + 1):
            for _ in range(_BATCHES_A_STAGE):
                lab.xds.remove(*transient.add_and_connect(_VISITORS_A_BATCH))
                time.sleep(_METRICS_TTL_SECONDS)
                scrape = node.proxy.http(METRICS_PORT, "/metrics")[1]
            sample[f"mib_{stage}"] = processes.memory_mib(node.proxy.pid, "RssAnon")
            sample[f"scrape_kib_{stage}"] = len(scrape) / 1024
        return sample


_CHURN_MEASURES = [
    Measure(f"{key}_{stage}", f"{label} after {stage * _BATCHES_A_STAGE * _VISITORS_A_BATCH:,}")
    for key, label in (("mib", "anonymous MiB"), ("scrape_kib", "KiB a scrape"))
    for stage in range(_STAGES, 0, -1)
]

ROWS = {
    "mesh-100k": _large_mesh_row(100_000),
    "mesh-1m": _large_mesh_row(1_000_000),
    "churn": fresh_each_round("Short-lived workloads", _CHURN_MEASURES, _churn),
}
