"""Checks the includes between the folders of src/ against the table of what may use what.

The table is exact: an edge that nothing uses is a finding too. A folder may name only folders that
come before it, so dependencies point down and form no cycle.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

# Every folder may also include itself and base.
_MAY_USE = {
    "base": "",
    "io": "",
    "tls/x509": "",
    "tls/record": "tls/x509",
    "tls/handshake": "tls/x509 tls/record",
    "tls": "tls/x509 tls/record tls/handshake",
    "hbone": "io tls/x509 tls/record tls/handshake tls",
    "mesh": "",
    "control": "tls/handshake",
    "control/grpc": "tls/x509 tls/record control",
    "xds": "mesh control",
    "xds/local": "mesh control",
    "identity": "tls/x509 tls/handshake control",
    "inpod": "",
    "inpod/zds": "inpod",
    "telemetry": "mesh",
    "dns": "io mesh inpod telemetry",
    "proxy/shared": "io tls/handshake hbone mesh inpod telemetry dns",
    "proxy/pod": "io hbone mesh inpod dns proxy/shared",
    "proxy/connection": "io telemetry proxy/shared proxy/pod",
    "proxy/outbound": "io hbone mesh inpod telemetry dns proxy/shared proxy/pod proxy/connection",
    "proxy/inbound": "io hbone mesh inpod telemetry proxy/shared proxy/pod proxy/connection",
    "proxy/migration": "io hbone proxy/shared proxy/pod proxy/connection proxy/inbound",
    "proxy/worker": "io inpod proxy/shared proxy/pod proxy/outbound proxy/inbound proxy/migration",
    "proxy": "io tls/handshake mesh inpod proxy/shared proxy/worker",
    "handover": "inpod telemetry proxy/shared proxy/worker proxy",
    "config": "tls/handshake control xds identity inpod telemetry proxy/shared",
    "machine": "io hbone mesh inpod config",
    "admin/http": "",
    "admin": "inpod telemetry admin/http",
    "admin/views": "tls/handshake mesh identity inpod inpod/zds proxy/shared config machine",
    "app/process": "config machine",
    "admin/profiles": "control admin/http admin",
    "app": (
        "hbone mesh control control/grpc xds xds/local identity inpod inpod/zds telemetry proxy "
        "handover config machine admin/http admin admin/views app/process admin/profiles"
    ),
    "cli": "mesh xds/local identity config machine admin/http admin/views app/process app",
}

_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)/[^"/]+"')


def includes(root: Path, folder: str) -> Iterator[tuple[str, str]]:
    """Yields each other folder that a file of `folder` includes from, with the place."""
    for file in sorted((root / folder).glob("*")):
        if file.suffix not in {".cc", ".h"}:
            continue
        for number, line in enumerate(file.read_text().splitlines(), start=1):
            if (include := _INCLUDE.match(line)) and include[1] not in {"base", folder}:
                yield include[1], f"{file}:{number}"


def faults(root: Path, may_use: Mapping[str, str]) -> Iterator[str]:
    present = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_dir()}
    for folder in sorted(present ^ may_use.keys()):
        yield f"{root / folder}: the folder must be both in the table and in the tree"
    earlier: set[str] = set()
    for folder, names in may_use.items():
        allowed = set(names.split())
        used = list(includes(root, folder))
        for other, place in used:
            if other not in allowed:
                yield f"{place}: {folder} may not use {other}"
        for other in sorted(allowed - {other for other, _ in used}):
            yield f"{root / folder}: nothing uses the edge to {other}; remove it from the table"
        for other in sorted(allowed - earlier):
            yield f"{root / folder}: {other} does not come before it in the table"
        earlier.add(folder)


def main() -> int:
    found = list(faults(Path("src"), _MAY_USE))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
