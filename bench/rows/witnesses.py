"""Load from other people's tools, as a check on our own."""

import json
import statistics

from bench.plan import DIRECT, RELAYS, Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import SERVER_PORT, Route, require, start_listener
from bench.traffic import BULK_MEASURES, charged, measure_interleaved, rates, serve
from lab import LabError
from lab.apps import authority

_HTTP_CONNECTIONS, _HTTP_RATE_EACH, _HTTP_TURN_SECONDS = 10, 100, 2


def _iperf3(plan: Plan) -> Table:
    iperf3 = require("iperf3")

    def turn(route: Route) -> Sample:
        server = [iperf3, "--server", "--one-off", f"--port={SERVER_PORT}"]
        start_listener(route.server, server, SERVER_PORT, plan.load_cpu)
        ip, port = route.address
        command = [iperf3, f"--client={ip}", f"--port={port}", "--time=1", "--json"]
        with charged(route) as cost:
            report = json.loads(route.client.run(command, cpus=[plan.load_cpu]).stdout)
        if "error" in report:
            raise LabError(f"iperf3: {report['error']}")
        received = report["end"]["sum_received"]
        return rates(received["bytes"], received["seconds"], cost())

    samples = measure_interleaved(plan, [*plan.meshes, *plan.among(RELAYS)], lambda _: None, turn)
    return Table("iperf3, 1 connection", BULK_MEASURES, samples)


def _http_turn(plan: Plan, route: Route) -> Sample:
    log = route.lab.directory / "requests"
    log.unlink(missing_ok=True)
    total = _HTTP_CONNECTIONS * _HTTP_RATE_EACH * _HTTP_TURN_SECONDS
    command = [
        require("h2load"),
        "--h1",
        f"--clients={_HTTP_CONNECTIONS}",
        f"--rps={_HTTP_RATE_EACH}",
        f"--requests={total}",
        f"--log-file={log}",
        f"http://{authority(route.address)}/",
    ]
    with charged(route) as cost:
        route.client.run(command, cpus=[plan.load_cpu])
    requests = sorted(tuple(map(int, line.split())) for line in log.read_text().splitlines())
    if (answered := sum(status == 200 for _, status, _ in requests)) != total:
        raise LabError(f"{answered} of {total} requests were answered with 200")
    # Each connection's first request waits for the connection, and would be half of the last 1%.
    microseconds = [duration for *_, duration in requests[_HTTP_CONNECTIONS:]]
    percentiles = statistics.quantiles(microseconds, n=100)
    return {"cpu_us": 1e6 * cost() / total, "p50_us": percentiles[49], "p99_us": percentiles[98]}


def _http(plan: Plan) -> Table:
    samples = measure_interleaved(
        plan,
        [*plan.meshes, DIRECT],
        lambda route: serve(plan, route, "http"),
        lambda route: _http_turn(plan, route),
    )
    direct = samples.pop(DIRECT)
    for rounds in samples.values():
        for sample, floor in zip(rounds, direct, strict=True):
            sample |= {f"added_{key}": sample[key] - floor[key] for key in ("p50_us", "p99_us")}
    measures = [
        Measure("cpu_us", "CPU µs a request"),
        Measure("added_p50_us", "added p50, µs"),
        Measure("added_p99_us", "added p99, µs"),
    ]
    title = f"HTTP from h2load, {_HTTP_CONNECTIONS * _HTTP_RATE_EACH:,} requests a second"
    return Table(title, measures, samples, higher_is_better=False)


ROWS: dict[str, Row] = {"iperf3": _iperf3, "http": _http}
