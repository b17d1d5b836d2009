"""Whether what a proxy holds stays level."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gauge:
    title: str
    metric: str
    unit: int  # Of the metric's own.
    allowance: float  # In units: what it may gain between the two quarters that are compared.


GAUGES = (
    Gauge("resident MiB", "process_resident_memory_bytes", 1 << 20, 2),
    Gauge("descriptors", "process_open_fds", 1, 8),
)


def quarters(samples: Sequence[float]) -> list[float]:
    """The median of each quarter of a run: a burst does not move it, and a leak does."""
    count = len(samples)
    return [statistics.median(samples[n * count // 4 : (n + 1) * count // 4]) for n in range(4)]


def is_level(gauge: Gauge, samples: Sequence[float]) -> bool:
    """The first quarter is for warming up. The last is compared with the second."""
    _, early, _, late = quarters(samples)
    return late - early <= gauge.allowance
