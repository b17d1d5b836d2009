"""From the command line to ready: settings, the choice of I/O engine, and readiness."""

import errno
import os

import pytest
from common import ECHO_PORT, echoes

from lab import Lab, Node, Proxy, refusing
from lab.proxy import READINESS_PORT

pytestmark = [pytest.mark.one_engine, pytest.mark.one_proxy]

RING = "anon_inode:[io_uring]"

REFUSALS = pytest.mark.parametrize(
    ("error", "call"),
    [
        (errno.EPERM, "io_uring_setup"),
        (errno.ENOSYS, "io_uring_setup"),
        (errno.EPERM, "io_uring_enter"),
        (errno.EPERM, "io_uring_register"),
    ],
)


def carries_traffic(node: Node) -> bool:
    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)
    return echoes(client, server.at(ECHO_PORT))


def engine_lines(proxy: Proxy) -> list[str]:
    """Stops the proxy first, because a separate thread writes the log late."""
    proxy.stop()
    return [line for line in proxy.output().splitlines() if "io_uring" in line or "epoll" in line]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("IPV6_ENABLED", "maybe"),
        ("POOL_MAX_STREAMS_PER_CONNECTION", "70000"),
        ("POOL_UNUSED_RELEASE_TIMEOUT", "soon"),
        ("PROXY_MODE", "sidecar"),
        pytest.param("CULVERT_IO_ENGINE", "kqueue", marks=pytest.mark.culvert_only),
        pytest.param("CULVERT_CONNECT_TIMEOUT", "1,5s", marks=pytest.mark.culvert_only),
    ],
)
def test_a_bad_setting_is_fatal_and_named_with_its_value(lab: Lab, name: str, value: str) -> None:
    proxy = lab.node("a", {name: value}).proxy

    assert proxy.wait_exit() > 0
    assert any(name in line and value in line for line in proxy.output().splitlines())


@pytest.mark.culvert_only
@pytest.mark.parametrize(
    ("setting", "engine"), [(None, "io_uring"), ("io_uring", "io_uring"), ("epoll", "epoll")]
)
def test_one_log_line_names_the_engine_in_use(lab: Lab, setting: str | None, engine: str) -> None:
    node = lab.node("a", {"CULVERT_IO_ENGINE": setting})

    assert carries_traffic(node)
    assert (RING in node.proxy.descriptors()) == (engine == "io_uring")
    assert [engine in line for line in engine_lines(node.proxy)] == [True]


@pytest.mark.culvert_only
@REFUSALS
def test_auto_falls_back_to_epoll_and_says_why(lab: Lab, error: int, call: str) -> None:
    node = lab.node("a", {"CULVERT_IO_ENGINE": "auto"}, wrapper=refusing.wrapper(error, call))

    assert carries_traffic(node)
    assert RING not in node.proxy.descriptors()
    (line,) = engine_lines(node.proxy)
    assert all(text in line for text in ("epoll", "io_uring", os.strerror(error)))


@pytest.mark.culvert_only
@REFUSALS
def test_a_forced_engine_that_is_refused_is_fatal(lab: Lab, error: int, call: str) -> None:
    node = lab.node("a", {"CULVERT_IO_ENGINE": "io_uring"}, wrapper=refusing.wrapper(error, call))

    assert node.proxy.wait_exit() > 0
    assert any(os.strerror(error) in line for line in engine_lines(node.proxy))


def test_readiness_says_what_it_is_waiting_for(lab: Lab) -> None:
    lab.xds.stop()
    node = lab.node("a")
    node.agent.stop()
    node.agent.start(snapshot=False)
    proxy = node.proxy

    def wait_pending(names: str) -> None:
        answer = f"not ready, pending: {names}\n"
        proxy.wait_for(lambda: proxy.readiness() == answer, repr(answer))
        assert proxy.http(READINESS_PORT, "/healthz/ready")[0] == 500

    wait_pending("state manager, workload proxy manager")
    assert not node.agent.sessions
    lab.xds.start()
    session = node.agent.session()
    wait_pending("workload proxy manager")
    assert session.end_snapshot() == ""
    proxy.wait_ready()
    assert proxy.http(READINESS_PORT, "/healthz/ready") == (200, "ready\n")

    node.agent.stop()
    wait_pending("workload proxy manager")
    lab.xds.stop()
    node.agent.start()
    proxy.wait_ready()
