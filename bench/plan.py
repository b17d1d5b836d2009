"""What one run was asked to measure, and with which programs and cores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.results import Table

CULVERT = "culvert"
EPOLL = "culvert on epoll"
PEER = "ztunnel"
BARE = "bare tunnel"
HAPROXY = "HAProxy"
RELAYS = "plain relays"
DIRECT = "no proxy"

# What takes seconds to set up for each round varies little, and gets no more rounds than this.
_MOST_SLOW_ROUNDS = 3


@dataclass(frozen=True)
class Plan:
    proxy: Path
    peer: Path | None
    envoy: Path | None
    load: Path
    env: Mapping[str, str]  # For culvert and the bare tunnel.
    without: Sequence[str]  # Contenders to leave out.
    rounds: int
    seconds: float  # Of one contender's turn.
    scale: float  # Of the load, in the rows that call scaled().
    proxy_cpu: int
    load_cpu: int
    all_cpus: Sequence[int]

    @property
    def slow_rounds(self) -> int:
        return min(self.rounds, _MOST_SLOW_ROUNDS)

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def among(self, *contenders: str) -> list[str]:
        """The contenders that take part in this run."""
        absent = {*self.without, *([] if self.peer else [PEER])}
        return [name for name in contenders if name not in absent]

    @property
    def meshes(self) -> list[str]:
        return self.among(CULVERT, PEER)


class MissingProgramError(Exception):
    """A row cannot run for want of the program that this names."""


Row = Callable[[Plan], Table]
