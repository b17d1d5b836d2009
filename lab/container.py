"""Runs a proxy from an image's root filesystem, confined as the chart confines it.

As a program, `container.py ROOT SECCOMP_PROFILE COMMAND...` is the wrapper that does so. It relies
on the mount namespace that the lab gives every process.
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import seccomp

CAPABILITIES = {"NET_ADMIN": 12, "NET_RAW": 13, "SYS_ADMIN": 21}

_PR_CAPBSET_DROP = 24
_PROXY_GROUP = 1337


def wrapper(root: Path, seccomp_profile: Path) -> list[str]:
    return [sys.executable, "-I", __file__, str(root), str(seccomp_profile)]


def _mount(root: Path, binds: dict[str, Path]) -> None:
    for inside, outside in binds.items():
        (root / inside).parent.mkdir(parents=True, exist_ok=True)
        if outside.is_dir():
            (root / inside).mkdir(exist_ok=True)
        else:
            (root / inside).touch()
    subprocess.run(["mount", "--bind", "--read-only", root, root], check=True)
    for inside, outside in binds.items():
        subprocess.run(["mount", "--bind", outside, root / inside], check=True)


def _filter(profile: Path) -> seccomp.SyscallFilter:
    """Reads as much of the runtimes' format as deploy/seccomp.json uses."""
    rules = json.loads(profile.read_text())
    made = seccomp.SyscallFilter(seccomp.ERRNO(rules["defaultErrnoRet"]))
    for rule in rules["syscalls"]:
        conditions = [
            seccomp.Arg(arg["index"], seccomp.MASKED_EQ, arg["value"], arg["valueTwo"])
            for arg in rule.get("args", [])
        ]
        for name in rule["names"]:
            made.add_rule(seccomp.ALLOW, name, *conditions)
    return made


def _drop_other_capabilities() -> None:
    """Drops them from the bounding set, which is all that root gets at the next exec."""
    libc = ctypes.CDLL(None, use_errno=True)
    last = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    for capability in set(range(last + 1)) - set(CAPABILITIES.values()):
        if libc.prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability)) != 0:
            raise OSError(ctypes.get_errno(), f"cannot drop capability {capability}")


def main() -> None:
    root, profile, program = map(Path, sys.argv[1:4])
    agent = Path(os.environ.pop("INPOD_UDS"))
    shared = ("proc", "dev/null", "dev/urandom", "etc/hosts", "etc/resolv.conf")
    binds = {name: Path("/", name) for name in shared}
    _mount(
        root, {**binds, "var/run/secrets": Path("var/run/secrets"), "var/run/ztunnel": agent.parent}
    )
    calls = _filter(profile)
    os.chroot(root)
    os.chdir("/")
    os.setgid(_PROXY_GROUP)
    _drop_other_capabilities()
    calls.load()
    inside = f"/{program.relative_to(root)}"
    os.execve(
        inside,
        [inside, *sys.argv[4:]],
        {**os.environ, "INPOD_UDS": f"/var/run/ztunnel/{agent.name}"},
    )


if __name__ == "__main__":
    main()
