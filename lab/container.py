"""Runs a proxy from an image's root filesystem under crun, confined as the chart confines it.

As a program, `container.py ROOT SECCOMP_PROFILE COMMAND...` is the wrapper that does so.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

_CAPABILITIES = ["CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SYS_ADMIN"]


def wrapper(root: Path, seccomp_profile: Path) -> list[str]:
    return [sys.executable, __file__, str(root), str(seccomp_profile)]


def _bind(source: Path, destination: str, mode: str) -> dict[str, Any]:
    return {
        "type": "bind",
        "source": str(source),
        "destination": destination,
        "options": ["bind", mode],
    }


def _specification(root: Path, seccomp_profile: Path, command: list[str]) -> dict[str, Any]:
    agent = Path(os.environ["INPOD_UDS"])
    env = {**os.environ, "INPOD_UDS": f"/var/run/ztunnel/{agent.name}"}
    program = Path(command[0]).relative_to(root)
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root), "readonly": True},
        "process": {
            "args": [f"/{program}", *command[1:]],
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": "/",
            "user": {"uid": 0, "gid": 1337},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), _CAPABILITIES),
        },
        "mounts": [
            {"type": "proc", "source": "proc", "destination": "/proc"},
            {"type": "tmpfs", "source": "tmpfs", "destination": "/dev"},
            {"type": "tmpfs", "source": "tmpfs", "destination": "/tmp"},
            _bind(Path("/etc/hosts"), "/etc/hosts", "ro"),
            _bind(Path("/etc/resolv.conf"), "/etc/resolv.conf", "ro"),
            _bind(Path.cwd() / "var/run/secrets", "/var/run/secrets", "ro"),
            _bind(agent.parent, "/var/run/ztunnel", "rw"),
        ],
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "ipc"}],
            "seccomp": json.loads(seccomp_profile.read_text()),
        },
    }


def main() -> None:
    specification = _specification(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
    Path("config.json").write_text(json.dumps(specification))
    state = f"--root={Path.cwd() / 'crun'}"
    os.execvp("crun", ["crun", "--cgroup-manager=disabled", state, "run", "proxy"])


if __name__ == "__main__":
    main()
