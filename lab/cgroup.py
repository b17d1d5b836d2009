"""A real memory cgroup, on v1 or v2, to run a proxy in. Making one takes root."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.waiting import LabError, wait_until

_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class MemoryCgroup:
    path: Path
    v2: bool

    @property
    def wrapper(self) -> list[str]:
        """What to put before a command, so that it runs in here."""
        return ["sh", "-c", 'echo 0 >"$0" && exec "$@"', str(self.path / "cgroup.procs")]

    def peak_mib(self) -> float:
        """On v1 this leaves out the sockets' buffers, as the limit does."""
        name = "memory.peak" if self.v2 else "memory.max_usage_in_bytes"
        return int((self.path / name).read_text()) / (1 << 20)

    def kills(self) -> int:
        lines = (self.path / ("memory.events" if self.v2 else "memory.oom_control")).read_text()
        return int(dict(map(str.split, lines.splitlines()))["oom_kill"])


def _parent() -> tuple[Path, bool]:
    """The nearest cgroup to our own that can have a child with a limit, and whether it is v2."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path.lstrip("/") for _, controllers, path in entries}
    if "memory" in own:
        return _ROOT / "memory" / own["memory"], False
    for relative in (Path(own[""]), *Path(own[""]).parents):
        if "memory" in (_ROOT / relative / "cgroup.subtree_control").read_text().split():
            return _ROOT / relative, True
    raise LabError("no cgroup above this process has the memory controller for its children")


@contextlib.contextmanager
def memory_cgroup(mib: int) -> Iterator[MemoryCgroup]:
    """Whatever runs in it must have been stopped by the end of the block."""
    parent, v2 = _parent()
    path = Path(tempfile.mkdtemp(prefix="culvert-lab-", dir=parent))
    try:
        (path / ("memory.max" if v2 else "memory.limit_in_bytes")).write_text(str(mib << 20))
        yield MemoryCgroup(path, v2)
    finally:
        wait_until(lambda: not (path / "cgroup.procs").read_text(), "the cgroup to empty")
        path.rmdir()
