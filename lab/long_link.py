"""Puts one host of a lab at the far end of a link with a long delay."""

import sys
from collections.abc import Collection
from pathlib import Path

from lab import Host, Lab, delay_line, wait_until
from lab.network import Command


def proc_net(host: Host, name: str) -> str:
    with host.namespace.entered():
        return Path("/proc/thread-self/net", name).read_text()


def light_delay_line(round_trip_seconds: float) -> Command:
    return [sys.executable, "-I", delay_line.__file__, str(round_trip_seconds / 2)]


def move_behind(lab: Lab, host: Host, line: Command, cpus: Collection[int] = ()) -> None:
    """Moves `host` to a second bridge. `line` makes and joins the devices `near` and `far`."""
    lab.outer.spawn(line, cpus=cpus, stderr=None)
    wait_until(lambda: "far:" in proc_net(lab.outer, "dev"), "the delay line's devices")
    lab.outer.namespace.ip(
        "link add bridge1 up type bridge mcast_snooping 0",
        "link set near up master bridge0 txqueuelen 10000",
        "link set far up master bridge1 txqueuelen 10000",
        f"link set {host.link} master bridge1",
    )
