"""Every row of the benchmark, by the name that --only takes."""

from bench.plan import Row
from bench.rows import (
    containers,
    control,
    interference,
    long_paths,
    memory,
    neighbours,
    overload,
    paths,
    policies,
    speed,
    upgrade,
    witnesses,
    workers,
)

GROUPS: dict[str, dict[str, Row]] = {
    "core": speed.ROWS,
    "paths": paths.ROWS | workers.ROWS,
    "long-paths": long_paths.ROWS,
    "node": policies.ROWS | neighbours.ROWS | containers.ROWS,
    "witnesses": witnesses.ROWS,
    "memory": memory.ROWS,
    "upgrades": upgrade.ROWS,
    "overload": overload.ROWS,
    "control": control.ROWS | interference.ROWS,
}
ROWS = {name: row for group in GROUPS.values() for name, row in group.items()}
