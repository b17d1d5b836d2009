"""Checks that the includes of the files named point down the layers of src/."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

_DATA_PATH = {"io", "tls", "hbone", "mesh", "identity", "inpod", "telemetry", "dns"}
_CONTROL_PLANE = {"control", "xds"}

# What each folder may include, besides itself and base.
_MAY_USE: dict[str, set[str]] = {
    "base": set(),
    "io": set(),
    "tls": set(),
    "hbone": {"io", "tls"},
    "mesh": set(),
    "control": {"tls"},
    "xds": {"control", "mesh", "tls"},
    "identity": {"control", "tls"},
    "inpod": {"io"},
    "telemetry": {"mesh"},
    "dns": {"io", "mesh", "inpod", "telemetry"},
    "proxy": _DATA_PATH,
    "handover": {*_DATA_PATH, "proxy"},
    "admin": {*_DATA_PATH, *_CONTROL_PLANE, "proxy"},
    "app": {*_DATA_PATH, *_CONTROL_PLANE, "proxy", "handover", "admin"},
}

_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"/]+)/')


def faults(file: Path) -> Iterator[str]:
    layer = file.parts[1]
    if layer not in _MAY_USE:
        yield f"{file}: src/{layer} is not in the table of scripts/layers.py"
        return
    allowed = {"base", layer, *_MAY_USE[layer]}
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        if (include := _INCLUDE.match(line)) and include[1] not in allowed:
            yield f"{file}:{number}: {layer} may not use {include[1]}"


def main() -> int:
    files = [file for file in map(Path, sys.argv[1:]) if file.parts[0] == "src"]
    found = [fault for file in files for fault in faults(file)]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
