"""Every row of the benchmark, by the name that --only takes."""

from bench.plan import Row
from bench.rows import (
    control,
    interference,
    long_paths,
    memory,
    overload,
    paths,
    speed,
    upgrade,
    witnesses,
    workers,
)

GROUPS: dict[str, dict[str, Row]] = {
    "core": speed.ROWS,
    "paths": paths.ROWS | workers.ROWS,
    "long-paths": long_paths.ROWS,
    "witnesses": witnesses.ROWS,
    "memory": memory.ROWS,
    "upgrades": upgrade.ROWS,
    "overload": overload.ROWS,
    "control": control.ROWS | interference.ROWS,
}
ROWS = {name: row for group in GROUPS.values() for name, row in group.items()}
