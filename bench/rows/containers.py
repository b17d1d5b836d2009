"""Rows in which the proxy runs in a real cgroup, and takes its budget from the limit."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import ipaddress
import signal
import time

from bench import processes
from bench.plan import Plan, Row
from bench.results import Measure, Sample, Table
from bench.routes import SERVER_PORT, between, connections_dialled, open_lab, pinned_node
from bench.rows.memory import fresh_each_round
from bench.rows.overload import open_pairs, pour
from bench.traffic import serve
from lab import WAIT_TIMEOUT, Host, LabError, apps
from lab.cgroup import memory_cgroup

_LIMIT_MIB = 512
_TARGETS, _TARGET_ROUNDS, _CALLS_AT_ONCE = 5_000, 5, 8
_TARGET_ADDRESSES = ipaddress.ip_network("100.64.0.0/10")

_PAUSED_LIMIT_MIB = 128
_PAUSED_AFTER_BYTES, _PAUSE_MILLISECONDS = 8 << 20, 50
_PAUSED_A_BATCH, _MOST_BATCHES = 10, 1_000
# Beyond three quarters, the pod's next connection would be refused.
_FULL_SHARE = 0.7
_HANDOVERS = "culvert_handover_connections_total"


def _answers(client: Host, ip: str) -> bool:
    try:
        with client.connect((ip, SERVER_PORT)) as connection:
            return apps.round_trip(connection)
    except OSError:
        return False


def _targets(plan: Plan, contender: str) -> Sample:
    """One pod has all the addresses, so that one proxy can answer for them."""
    addresses = [str(_TARGET_ADDRESSES[1 + number]) for number in range(plan.scaled(_TARGETS))]
    with memory_cgroup(_LIMIT_MIB) as cgroup, open_lab(plan, contender) as lab:
        workers = {"ZTUNNEL_WORKER_THREADS": "8"}
        node = lab.node("a", workers, cpus=[plan.proxy_cpu], wrapper=cgroup.wrapper)
        caller, targets = node.pod("caller"), lab.node("b", cpus=[plan.load_cpu]).pod("targets")
        targets.namespace.ip(f"route add local {_TARGET_ADDRESSES} dev lo")
        caller.namespace.ip(f"route add {_TARGET_ADDRESSES} via {targets.ipv4} dev eth0 onlink")
        serve(plan, between(lab, caller, targets), "echo")
        targets.update(addresses=[*targets.addresses, *addresses])
        dialled, cpu_seconds = connections_dialled(caller), node.proxy.cpu_seconds()
        calls = addresses * _TARGET_ROUNDS
        with concurrent.futures.ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            answered = sum(pool.map(functools.partial(_answers, caller), calls))
        return {
            "handshakes": connections_dialled(caller) - dialled - len(calls),
            "failures": len(calls) - answered,
            "cpu_seconds": node.proxy.cpu_seconds() - cpu_seconds,
            "peak_mib": cgroup.peak_mib(),
        }


def _targets_row(plan: Plan) -> Table:
    return fresh_each_round(
        f"One pod calls {plan.scaled(_TARGETS):,} targets {_TARGET_ROUNDS} times, "
        f"with 8 workers and a limit of {_LIMIT_MIB} MiB",
        [
            Measure("handshakes", "handshakes"),
            Measure("failures", "failures", compared=False),
            Measure("cpu_seconds", "CPU seconds"),
            Measure("peak_mib", "the cgroup's peak, MiB"),
        ],
        _targets,
    )(plan)


def _paused_upgrade(plan: Plan, contender: str) -> Sample:
    with contextlib.ExitStack() as stack:
        limit = plan.scaled(_PAUSED_LIMIT_MIB)
        first, second = (stack.enter_context(memory_cgroup(limit)) for _ in range(2))
        settings = {"CONNECTION_TERMINATION_DEADLINE": "1m"}
        lab = stack.enter_context(open_lab(plan, contender, settings))
        node = lab.node("a", cpus=[plan.proxy_cpu], wrapper=first.wrapper)
        route = between(lab, node.pod("client"), pinned_node(plan, lab, "b").pod("server"))
        old, downloads = node.proxy, 0
        for _ in range(_MOST_BATCHES):
            scrape = old.metrics()
            share = scrape.total("culvert_memory_budget_used_bytes") / scrape.total(
                "culvert_memory_budget_bytes"
            )
            if share >= _FULL_SHARE:
                break
            # Until the pod is slowed, a download that has been read gets a larger window.
            pairs = open_pairs(stack, route, 1 if share < 1 / 2 else _PAUSED_A_BATCH)
            for reader, writer in pairs if share < 1 / 2 else ():
                sent = apps.in_background(
                    functools.partial(writer.sendall, bytes(_PAUSED_AFTER_BYTES))
                )
                apps.read_exactly(reader, _PAUSED_AFTER_BYTES)
                sent.result()
            pour([writer for _, writer in pairs], _PAUSE_MILLISECONDS)
            downloads += len(pairs)
        else:
            raise LabError("the budget did not fill")
        new = node.start_proxy(cpus=[plan.proxy_cpu], wrapper=second.wrapper)
        new.wait_ready()
        before = peak = processes.memory_mib(old.pid, "VmHWM")
        started = time.monotonic()
        old.send_signal(signal.SIGTERM)
        while old.running and time.monotonic() < started + WAIT_TIMEOUT:
            with contextlib.suppress(OSError, StopIteration):  # It has just exited.
                peak = processes.memory_mib(old.pid, "VmHWM")
            time.sleep(0.001)
        seconds = time.monotonic() - started
        new.wait_metric(_HANDOVERS, downloads, direction="in", outcome="moved")
        return {
            "factor": peak / before,
            "downloads": downloads,
            "before": before,
            "successor": processes.memory_mib(new.pid, "VmHWM"),
            "seconds": seconds,
        }


def _paused_upgrade_row(plan: Plan) -> Table:
    return fresh_each_round(
        f"An upgrade with a limit of {plan.scaled(_PAUSED_LIMIT_MIB):,} MiB, "
        "and the budget full of paused downloads",
        [
            Measure("factor", "the predecessor's peak, times that before"),
            Measure("downloads", "downloads"),
            Measure("before", "resident MiB before"),
            Measure("successor", "the successor's peak, MiB"),
            Measure("seconds", "seconds from SIGTERM to exit"),
        ],
        _paused_upgrade,
    )(dataclasses.replace(plan, peer=None))  # The peer hands nothing over.


ROWS: dict[str, Row] = {"targets": _targets_row, "paused-upgrade": _paused_upgrade_row}
