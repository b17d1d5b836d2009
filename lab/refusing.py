"""Runs a program under a system call filter, as a container runtime's default profile does."""

import errno
import os
import sys

import seccomp


def wrapper(error: int, *calls: str) -> list[str]:
    """For `wrapper=`: makes each of `calls` fail with `error`.

    A call written as `name>N` fails only when its first argument is over N.
    """
    return [sys.executable, "-I", __file__, errno.errorcode[error], ",".join(calls)]


def _main(error: str, calls: str, *command: str) -> None:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in calls.split(","):
        name, _, most = call.partition(">")
        only_if = [seccomp.Arg(0, seccomp.GT, int(most))] if most else []
        rules.add_rule(seccomp.ERRNO(getattr(errno, error)), name, *only_if)
    rules.load()
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
