"""A node to overload: its proxy is capped, and the traffic of two other pods must go on."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from common import ECHO_PORT, echoes

from lab import Lab, apps
from lab.proxy import Environment

LIMITS_REACHED = "culvert_limits_reached_total"

# Past either of these the proxy is killed, which fails the scenario. The cap on memory is
# AddressSanitizer's, which cannot run under a limit on address space.
_MOST_CPU_SECONDS = 120
_MEMORY_CAP = "hard_rss_limit_mb=512:quarantine_size_mb=16"


class Site:
    """One node with one worker. `target` is the pod that causes or suffers the trouble."""

    def __init__(self, lab: Lab, env: Environment, open_files: str | None) -> None:
        sanitizer = f"{os.environ.get('ASAN_OPTIONS', '')}:{_MEMORY_CAP}"
        limits = [f"--cpu={_MOST_CPU_SECONDS}", *([f"--nofile={open_files}"] if open_files else [])]
        self.lab = lab
        self.node = lab.node(
            "a",
            {"ZTUNNEL_WORKER_THREADS": "1", "ASAN_OPTIONS": sanitizer, **env},
            wrapper=["prlimit", *limits],
        )
        self.proxy = self.node.proxy
        self.proxy.wait_ready()
        self.target, self._quiet, self._friend = map(self.node.pod, ("target", "quiet", "friend"))
        self.target.serve(ECHO_PORT)
        self._friend.serve(ECHO_PORT)
        self._held = self._quiet.connect(self._friend.at(ECHO_PORT))
        assert apps.round_trip(self._held)

    def reached(self, limit: str) -> float:
        """How often the target has reached a limit."""
        return self.proxy.metrics().total(
            LIMITS_REACHED, limit=limit, pod_namespace="default", pod_name="target"
        )

    def wait_reached(self, limit: str, times: int = 1) -> None:
        self.proxy.wait_metric(LIMITS_REACHED, times, limit=limit, pod_name="target")

    def peak_mib(self) -> int:
        """For scenarios that run without AddressSanitizer, and so without its cap."""
        status = Path(f"/proc/{self.proxy.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10

    def check_neighbours(self) -> None:
        """Their old connection works, so does a new one, and nothing is held against them."""
        assert apps.round_trip(self._held)
        assert echoes(self._quiet, self._friend.at(ECHO_PORT))
        assert self.proxy.readiness() == "ready\n"
        counted = self.proxy.metrics().select(LIMITS_REACHED)
        assert {sample.labels["pod_name"] for sample in counted} <= {"target"}


@contextlib.contextmanager
def overloading(
    lab: Lab, env: Environment | None = None, open_files: str | None = None
) -> Iterator[Site]:
    """Checks the neighbours at the end of the block, while the trouble's sockets are still open."""
    site = Site(lab, env or {}, open_files)
    yield site
    site.check_neighbours()
