"""One soak: traffic, churn and sampling side by side, and then the verdict."""

import collections
import functools
import random
import threading
import time
from collections.abc import Callable

from lab import WAIT_TIMEOUT, Lab, LabError, Proxy, apps
from lab.proxy import ADMIN_PORT
from lab.soak import churn, levels
from lab.soak.site import Site
from lab.soak.traffic import Caller

# In seconds. The pauses leave most of a core free.
_CALLER_PAUSE, _CHURN_PAUSE, _SAMPLE_PAUSE, _PROGRESS_PAUSE = 0.5, 1.0, 2.0, 60.0
_OUTAGE_SECONDS = 2.0
_REST_SECONDS = 3 * WAIT_TIMEOUT  # A tunnel to a removed pod lasts until a ping goes unanswered.


def _wait_until_idle(proxy: Proxy) -> None:
    """With no traffic, every connection and tunnel must go."""
    try:
        proxy.wait_for(
            lambda: proxy.metrics().total("culvert_worker_connections") == 0,
            "the end of every connection and tunnel",
            _REST_SECONDS,
        )
    except LabError as error:
        raise LabError(f"{error}; it holds {proxy.http(ADMIN_PORT, '/status')[1]}") from error


def unexplained_errors(proxy: Proxy) -> list[str]:
    failures = (line for line in proxy.log() if "error" in line or line.get("level") == "error")
    return [f"{proxy.host.name} logged {line}" for line in failures if not churn.explains(line)]


class Soak:
    def __init__(self, lab: Lab, seed: int) -> None:
        site = Site(lab)
        self._proxies = lab.proxies
        self._churn = churn.Churn(site, random.Random(seed), _OUTAGE_SECONDS)
        self._callers = {
            name: Caller(dial, random.Random(f"{seed} {name}"))
            for name, dial in site.routes.items()
        }
        self._samples: dict[tuple[Proxy, levels.Gauge], list[float]] = collections.defaultdict(list)
        self._stopping = threading.Event()
        self._started = time.monotonic()

    def run(self, seconds: float) -> list[str]:
        """Prints a report, and returns every fault. The first in the traffic ends the run."""
        jobs: dict[str, tuple[Callable[[], None], float]] = {
            **{name: (caller.step, _CALLER_PAUSE) for name, caller in self._callers.items()},
            "churn": (self._churn_round, 0),
            "sampling": (self._sample, _SAMPLE_PAUSE),
            "progress": (self._show_progress, _PROGRESS_PAUSE),
        }
        running = {
            name: apps.in_background(functools.partial(self._repeat, *job))
            for name, job in jobs.items()
        }
        self._stopping.wait(seconds)
        self._stopping.set()
        faults = [f"{name}: {e!r}" for name, job in running.items() if (e := job.exception())]
        if faults:
            return faults
        for caller in self._callers.values():
            caller.finish()
        self._churn.finish()
        for proxy in self._proxies:
            _wait_until_idle(proxy)
            faults += unexplained_errors(proxy)
        self._show_work()
        return faults + self._judge_levels()

    def _repeat(self, action: Callable[[], None], pause: float) -> None:
        try:
            while not self._stopping.wait(pause):
                action()
        finally:
            self._stopping.set()

    def _churn_round(self) -> None:
        for name in self._churn.round():
            if self._stopping.wait(_CHURN_PAUSE):
                return
            try:
                self._churn.take(name)
            except OSError as error:
                raise LabError(f"{name}: {error!r}") from error

    def _sample(self) -> None:
        for proxy in self._proxies:
            scrape = proxy.metrics()
            for gauge in levels.GAUGES:
                if not (value := scrape.total(gauge.metric)):
                    raise LabError(f"{proxy.host.name} does not report {gauge.metric}")
                self._samples[proxy, gauge].append(value / gauge.unit)

    def _show_progress(self) -> None:
        minutes = (time.monotonic() - self._started) / 60
        connections = sum(caller.connections for caller in self._callers.values())
        held = (
            f"{gauge.title} "
            + " ".join(f"{self._samples[p, gauge][-1]:.0f}" for p in self._proxies)
            for gauge in levels.GAUGES
        )
        print(f"{minutes:3.0f} min: {connections:,} connections; {'; '.join(held)}", flush=True)

    def _show_work(self) -> None:
        print(f"\n{'Route':28}{'Connections':>12}{'MiB checked':>13}")
        for name, caller in self._callers.items():
            print(f"{name:28}{caller.connections:12,}{caller.checked_bytes / (1 << 20):13,.0f}")
        issued = sum(p.metrics().total("culvert_certificates_issued_total") for p in self._proxies)
        print()
        for name, count in (self._churn.done | {"certificates issued": int(issued)}).items():
            print(f"{name:28}{count:12,}")

    def _judge_levels(self) -> list[str]:
        faults = []
        print("\nThe median of each quarter of the run")
        for (proxy, gauge), samples in self._samples.items():
            subject = f"{proxy.host.name}, {gauge.title}"
            print(f"{subject:28}" + "".join(f"{each:8.1f}" for each in levels.quarters(samples)))
            if not levels.is_level(gauge, samples):
                faults.append(f"{subject}: rose by more than {gauge.allowance:g}")
        return faults
