"""Anonymous network and PID namespaces. Descriptors alone keep them alive, so none can leak."""

import contextlib
import ctypes
import functools
import os
import socket
import struct
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from lab.waiting import WAIT_TIMEOUT, LabError

T = TypeVar("T")

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWPID = 0x20000000
_CLONE_NEWNET = 0x40000000

_RTM_GETLINK, _NLM_F_REQUEST, _IFF_RUNNING, _RTF_LOCAL = 18, 1, 0x40, 0x80000000
_LINK_MESSAGE = struct.Struct("IHH8x4xiI4x")  # Length, type and flags; the link's index and flags.

# An ordinary user's PATH lacks the folders that hold ip and nft.
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _on_spare_thread(action: Callable[[], T]) -> T:
    """Namespaces belong to threads, so a thread that ends takes its changes with it."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(action).result()


def signal_main_thread(pid: int, number: int) -> None:
    _check(_libc.tgkill(pid, pid, number))


@functools.cache
def gain_privileges() -> bool:
    """Enters a user namespace unless the process can already make network namespaces, and returns
    whether it did.

    The kernel allows that only while the process has one thread, so call this early.
    """
    try:
        with _current_network() as home:
            _check(_libc.unshare(_CLONE_NEWNET))
            _check(_libc.setns(home, _CLONE_NEWNET))
    except PermissionError:
        _enter_user_namespace()
        return True
    return False


def _enter_user_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    try:
        _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    except OSError as error:
        raise LabError(
            "the lab needs network namespaces: run it as root (in a container, a privileged one),"
            f" or allow unprivileged user namespaces, which the kernel refused ({error.strerror})"
        ) from error


@contextlib.contextmanager
def _current_network() -> Iterator[int]:
    descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class NetworkNamespace:
    """A fresh network namespace."""

    def __init__(self) -> None:
        def create() -> int:
            _check(_libc.unshare(_CLONE_NEWNET))
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        self.fd = _on_spare_thread(create)

    @property
    def path(self) -> str:
        """Names the namespace to other programs, as in `nsenter --net=PATH`."""
        return f"/proc/{os.getpid()}/fd/{self.fd}"

    @property
    def entry_command(self) -> str:
        """What the user who started the lab puts before a command to run it here."""
        user = f" --preserve-credentials --user=/proc/{os.getpid()}/ns/user"
        return f"nsenter{user if gain_privileges() else ''} --net={self.path}"

    @property
    def name(self) -> str:
        """The name as it appears among a process's descriptors: `net:[123]`."""
        return str(Path(self.path).readlink())

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread in. Sockets, threads and processes made here stay here."""
        with _current_network() as home:
            _check(_libc.setns(self.fd, _CLONE_NEWNET))
            try:
                yield
            finally:
                _check(_libc.setns(home, _CLONE_NEWNET))

    def sysctl(self, settings: Mapping[str, object]) -> None:
        """Writes settings named like `net.ipv4.ip_local_port_range`."""
        with self.entered():
            for name, value in settings.items():
                Path("/proc/sys", *name.split(".")).write_text(str(value))

    def ip(self, *commands: str, ipv6: bool = False) -> None:
        """Runs `ip` commands as one batch."""
        self._feed(["ip", *(["-6"] if ipv6 else []), "-batch", "-"], "\n".join(commands))

    def nft(self, script: str) -> None:
        """Applies an nftables script as one transaction."""
        self._feed(["nft", "-f", "-"], script)

    def is_running(self, device: str) -> bool:
        """Whether the kernel has acted on a device's carrier. Until then it drops every packet.

        Netlink answers only between such changes, where an ioctl could see half of one.
        """
        with self.entered(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
            index = socket.if_nametoindex(device)
            request = _LINK_MESSAGE.size, _RTM_GETLINK, _NLM_F_REQUEST, index, 0
            kernel.send(_LINK_MESSAGE.pack(*request))
            *_, flags = _LINK_MESSAGE.unpack(kernel.recv(_LINK_MESSAGE.size))
        return bool(flags & _IFF_RUNNING)

    def receives_at(self, ipv6: str) -> bool:
        """Whether an address has its local route, which comes after `ip address add` returns."""
        with self.entered():
            table = Path("/proc/thread-self/net/ipv6_route").read_text()
        wanted = socket.inet_pton(socket.AF_INET6, ipv6).hex()
        rows = map(str.split, table.splitlines())
        return any(row[0] == wanted and int(row[8], 16) & _RTF_LOCAL for row in rows)

    def _feed(self, command: Sequence[str], script: str) -> None:
        try:
            with self.entered():
                done = subprocess.run(
                    command,
                    input=script + "\n",
                    text=True,
                    capture_output=True,
                    env={"PATH": SEARCH_PATH},
                    timeout=WAIT_TIMEOUT,
                    check=False,
                )
        except FileNotFoundError as error:
            raise LabError(f"the lab needs {command[0]}: see scripts/packages.txt") from error
        if done.returncode != 0:
            raise LabError(f"{command[0]} failed: {done.stderr.strip()}\n{script}")

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


class PidNamespace:
    """Holds a lab's processes, and ends them all when the lab's own process ends, however it does.

    Its first process waits on a pipe from us and then removes the lab's scratch directory. When
    it exits, the kernel kills the rest.
    """

    def __init__(self, scratch: Path) -> None:
        def create() -> tuple[subprocess.Popen[bytes], int]:
            _check(_libc.unshare(_CLONE_NEWPID))
            first = subprocess.Popen(
                ["sh", "-c", 'read -r _; rm -rf -- "$0"', scratch],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            return first, os.open("/proc/thread-self/ns/pid_for_children", os.O_RDONLY)

        self._first, self._fd = _on_spare_thread(create)
        self._children: list[subprocess.Popen[str]] = []

    def spawn(self, start: Callable[[], "subprocess.Popen[str]"]) -> "subprocess.Popen[str]":
        """Calls `start`, whose child lands in this namespace but keeps a pid that we can use."""

        def enter_and_start() -> subprocess.Popen[str]:
            _check(_libc.setns(self._fd, _CLONE_NEWPID))
            return start()

        self._children.append(child := _on_spare_thread(enter_and_start))
        return child

    def close(self) -> None:
        # The first process cannot finish exiting until we have reaped our children.
        for child in self._children:
            with child:
                child.kill()
        self._first.communicate(timeout=WAIT_TIMEOUT)
        os.close(self._fd)
