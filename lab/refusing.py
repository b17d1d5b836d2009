"""Runs a program under a system call filter, as a container runtime's default profile does."""

import errno
import os
import sys

import seccomp


def wrapper(error: int, *calls: str) -> list[str]:
    """For `wrapper=`: makes each of `calls` fail with `error`."""
    return [sys.executable, "-I", __file__, errno.errorcode[error], ",".join(calls)]


def _main(error: str, calls: str, *command: str) -> None:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in calls.split(","):
        rules.add_rule(seccomp.ERRNO(getattr(errno, error)), call)
    rules.load()
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
