"""What the proxy gives up at its start, and what it says when it dies."""

import contextlib
import errno
import os
import re
import resource
import signal
from pathlib import Path

import pytest
from common import ECHO_PORT, echoes, preloading

from lab import Lab, Proxy, refusing, wait_until
from lab.waiting import WAIT_TIMEOUT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy]

BITS = {"NET_BIND_SERVICE": 10, "NET_ADMIN": 12, "NET_RAW": 13, "IPC_LOCK": 14, "SYS_ADMIN": 21}

# A sanitizer would otherwise make the report itself.
OWN_REPORT = {
    name: f"{os.environ.get(name, '')}:handle_segv=0:disable_coredump=0"
    for name in ("ASAN_OPTIONS", "TSAN_OPTIONS")
}


def status_of(task: Path) -> dict[str, str]:
    return dict(re.findall(r"(\w+):\s*(.*)", (task / "status").read_text()))


def assert_every_thread_has_only(proxy: Proxy, *names: str) -> None:
    granted = int(status_of(Path("/proc/self"))["CapEff"], 16)
    expected = granted & sum(1 << BITS[name] for name in names)
    threads = {}
    for task in Path(f"/proc/{proxy.pid}/task").iterdir():
        try:
            status = status_of(task)
        except (FileNotFoundError, ProcessLookupError):
            continue  # A name lookup that has ended.
        sets = {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")}
        threads[status["Name"], task.name] = sets, status["NoNewPrivs"]
    assert {"log", "worker-0"} <= {name for name, _ in threads}
    assert threads == dict.fromkeys(threads, ({expected}, "1"))


def build_id(lab: Lab, program: Path) -> str:
    return str(re.findall(r"Build ID: (\w+)", lab.outer.run(["readelf", "-n", program]).stdout)[0])


@pytest.mark.smoke
@pytest.mark.one_engine
@pytest.mark.parametrize(("engine", "more"), [("epoll", []), ("io_uring", ["IPC_LOCK"])])
def test_a_nodes_proxy_keeps_only_the_capabilities_it_needs(
    lab: Lab, engine: str, more: list[str]
) -> None:
    node = lab.node("a", {"CULVERT_IO_ENGINE": engine})
    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)

    assert echoes(client, server.at(ECHO_PORT))
    assert_every_thread_has_only(node.proxy, "NET_ADMIN", "NET_RAW", "SYS_ADMIN", *more)


@pytest.mark.one_engine
def test_a_dedicated_proxy_cannot_enter_namespaces(lab: Lab) -> None:
    proxy = lab.dedicated_proxy(lab.pod("machine"), {"CULVERT_IO_ENGINE": "epoll"})

    assert_every_thread_has_only(proxy, "NET_ADMIN", "NET_RAW")


@pytest.mark.one_engine
def test_a_low_port_in_the_settings_can_still_be_bound(lab: Lab) -> None:
    node = lab.node(
        "a", {"CULVERT_IO_ENGINE": "epoll", "ISTIO_META_DNS_PROXY_ADDR": "127.0.0.1:53"}
    )

    assert node.pod("pod").listens_on(53)
    assert_every_thread_has_only(
        node.proxy, "NET_ADMIN", "NET_RAW", "SYS_ADMIN", "NET_BIND_SERVICE"
    )


@pytest.mark.one_engine
def test_a_proxy_that_cannot_drop_its_capabilities_does_not_start(lab: Lab) -> None:
    proxy = lab.node("a", wrapper=refusing.wrapper(errno.EPERM, "capset")).proxy

    assert proxy.wait_exit() > 0
    assert "cannot drop capabilities" in proxy.output()


@pytest.mark.smoke
@pytest.mark.one_engine
@pytest.mark.parametrize("fatal", [signal.SIGSEGV, signal.SIGABRT], ids=lambda each: each.name)
def test_a_fatal_signal_leaves_a_backtrace_and_the_build_id_but_no_core(
    lab: Lab, fatal: signal.Signals
) -> None:
    proxy = lab.node("a", OWN_REPORT).proxy
    proxy.wait_ready()
    _, most = resource.prlimit(proxy.pid, resource.RLIMIT_CORE)
    allowed = 1 << 20 if most == resource.RLIM_INFINITY else min(most, 1 << 20)
    resource.prlimit(proxy.pid, resource.RLIMIT_CORE, (allowed, most))
    first_thread = Path(f"/proc/{proxy.pid}")
    wait_until(lambda: status_of(first_thread)["State"].startswith("S"), "the probe's end")

    proxy.send_signal(fatal)

    ending = wait_until(
        lambda: os.waitid(os.P_PID, proxy.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG), "its end"
    )
    assert ending.si_code == os.CLD_KILLED  # Not CLD_DUMPED.
    assert proxy.wait_exit() == -fatal
    report = proxy.output()
    assert f"fatal signal {fatal.name}" in report
    assert f"build id {build_id(lab, proxy.program)}\n" in report
    assert re.search(r"#\d+ main ", report)


@pytest.mark.one_engine
def test_a_fatal_signal_ends_the_first_process_of_a_container_too(lab: Lab) -> None:
    proxy = lab.node("a", wrapper=["unshare", "--pid", "--fork", "--mount-proc"]).proxy
    proxy.wait_ready()

    os.kill(child_of(proxy.pid), signal.SIGABRT)

    assert proxy.wait_exit() == 128 + signal.SIGABRT
    assert "fatal signal SIGABRT" in proxy.output()


def child_of(parent: int) -> int:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has just ended.
            if status_of(process)["PPid"] == str(parent):
                return int(process.name)
    raise AssertionError(f"{parent} has no child")


@pytest.mark.slow
def test_a_stuck_worker_ends_the_process_and_the_backtrace_says_where(lab: Lab) -> None:
    node = lab.node("a", preloading(lab, "stuck_worker"))
    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)
    assert echoes(client, server.at(ECHO_PORT))

    (lab.directory / "workers-stick").touch()
    client.connect(server.at(ECHO_PORT))

    assert node.proxy.wait_exit(30 + WAIT_TIMEOUT) == -signal.SIGABRT
    report = node.proxy.output()
    for text in ("a worker is stuck", "in thread worker-", "stuck_worker.so(setns", "RunOnce"):
        assert text in report
    assert build_id(lab, node.proxy.program) in report
