"""The admin port against a machine's other users and against web pages."""

import contextlib
import ctypes
import os
import signal
import socket
from collections.abc import Iterator

import pytest
from paths import SOCKS5_PORT

from lab import Host, Lab, Proxy, apps, redirection
from lab.apps import Address
from lab.proxy import ADMIN_PORT, METRICS_PORT, READINESS_PORT, Launch

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

NOBODY = 65534
ADMIN = ("127.0.0.1", ADMIN_PORT)
RESTRICTED = (
    "POST /logging?level=off",
    "POST /quitquitquit",
    "GET /config_dump",
    "GET /debug/pprof/profile?seconds=1",
    "GET /debug/pprof/heap",
    "GET /debug/pprof/heap/profiling?activate=true",
)
UNCHANGED = (200, "current log level is info\n")


@contextlib.contextmanager
def sockets_of(uid: int) -> Iterator[None]:
    """The kernel gives a socket to the file system user of the thread that makes it."""
    set_user = ctypes.CDLL(None).setfsuid
    set_user(uid)
    try:
        yield
    finally:
        set_user(os.geteuid())


def socket_of(host: Host, uid: int, ip: str) -> socket.socket:
    with host.namespace.entered(), sockets_of(uid):
        made = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    made.settimeout(60)
    return made


def dial(host: Host, uid: int, address: Address = ADMIN) -> socket.socket:
    connection = socket_of(host, uid, address[0])
    connection.connect(address)
    return connection


def encoded(request: str, *headers: str, host: str = "localhost") -> bytes:
    lines = [f"{request} HTTP/1.1", f"Host: {host}", "Connection: close", *headers, "", ""]
    return "\r\n".join(lines).encode()


def answer(connection: socket.socket, message: bytes) -> int:
    with connection:
        connection.sendall(message)
        return int(apps.read_to_end(connection).split()[1])


def log_filter(proxy: Proxy) -> tuple[int, str]:
    return proxy.http(ADMIN_PORT, "/logging", "POST")


@pytest.fixture
def machine(lab: Lab) -> Proxy:
    return lab.dedicated_proxy(lab.pod("machine"), {"RUST_LOG": "info"})


@pytest.mark.two_users
def test_another_user_may_look_but_neither_change_anything_nor_read_the_dump(
    machine: Proxy,
) -> None:
    host = machine.host
    for ip in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        for request in RESTRICTED:
            assert answer(dial(host, NOBODY, (ip, ADMIN_PORT)), encoded(request)) == 403, request
        assert answer(dial(host, 0, (ip, ADMIN_PORT)), encoded("GET /config_dump")) == 200
    for port, path in (
        (ADMIN_PORT, "/status"),
        (METRICS_PORT, "/metrics"),
        (READINESS_PORT, "/healthz/ready"),
    ):
        assert answer(dial(host, NOBODY, ("127.0.0.1", port)), encoded(f"GET {path}")) == 200
    assert log_filter(machine) == UNCHANGED


@pytest.mark.two_users
def test_a_client_that_has_closed_its_socket_is_not_taken_for_root(machine: Proxy) -> None:
    machine.send_signal(signal.SIGSTOP)
    try:
        with dial(machine.host, NOBODY) as connection:
            connection.sendall(encoded("POST /logging?level=off"))
    finally:
        machine.send_signal(signal.SIGCONT)

    assert machine.http(ADMIN_PORT, "/status")[0] == 200  # It is accepted after the other.
    assert log_filter(machine) == UNCHANGED


@pytest.mark.parametrize("mark", [str(redirection.PROXY_MARK), None])
def test_the_proxy_does_not_lend_its_user_to_a_socks_client(lab: Lab, mark: str | None) -> None:
    env = {"UNSTABLE_ENABLE_SOCKS5": "true", "PACKET_MARK": mark}
    proxy = lab.dedicated_proxy(lab.pod("machine"), env)
    connection = proxy.host.connect(("127.0.0.1", SOCKS5_PORT))
    connection.sendall(b"\x05\x01\x00")
    assert apps.read_exactly(connection, 2) == b"\x05\x00"
    connection.sendall(b"\x05\x01\x00\x01\x7f\x00\x00\x01" + ADMIN_PORT.to_bytes(2))
    assert apps.read_exactly(connection, 10)[1] == 0

    assert answer(connection, encoded("GET /config_dump")) == 403
    assert proxy.http(ADMIN_PORT, "/config_dump")[0] == 200


def test_a_web_page_is_refused_on_a_machine_and_in_a_cluster(lab: Lab, machine: Proxy) -> None:
    node = lab.node("a", {"RUST_LOG": "info"}).proxy
    node.wait_ready()
    for proxy in (machine, node):
        for message in (
            encoded("GET /config_dump", host=f"rebound.example:{ADMIN_PORT}"),
            encoded("GET /status", host="rebound.example"),
            encoded("POST /logging?level=off", "Origin: https://site.example"),
            encoded("POST /quitquitquit", "Origin: null"),
            encoded("GET /debug/pprof/heap/profiling?activate=true", "Sec-Fetch-Site: cross-site"),
            encoded("GET /config_dump", "Referer: http://site.example/"),
        ):
            assert answer(proxy.host.connect(ADMIN), message) == 403, message
        assert log_filter(proxy) == UNCHANGED
        for port, path in ((METRICS_PORT, "/metrics"), (READINESS_PORT, "/healthz/ready")):
            scrape = encoded(f"GET {path}", host="proxy.example")
            assert answer(proxy.host.connect(("127.0.0.1", port)), scrape) == 200


@pytest.mark.two_users
def test_a_port_forwarder_may_have_any_user_and_local_port(lab: Lab) -> None:
    proxy = lab.node("a").proxy
    proxy.wait_ready()
    for uid in (0, NOBODY):
        for host in ("localhost:43117", "127.0.0.1:1", "[::1]:9", "192.0.2.1:15000"):
            assert answer(dial(proxy.host, uid), encoded("GET /config_dump", host=host)) == 200


def test_a_change_of_the_log_level_is_logged_with_its_user_whatever_the_level(
    machine: Proxy,
) -> None:
    for level in ("off", "error"):
        assert machine.http(ADMIN_PORT, f"/logging?level={level}", "POST")[0] == 200

    machine.wait_log("uid 0 changed the log filter from info to off")
    machine.wait_log("uid 0 changed the log filter from off to error")


@pytest.mark.two_users
def test_another_user_who_holds_the_http_ports_does_not_keep_the_proxy_down(lab: Lab) -> None:
    host = lab.pod("machine")
    own = {"PROXY_MODE": "dedicated", "PROXY_WORKLOAD_INFO": "default/machine/machine"}
    with contextlib.ExitStack() as held:
        for port in (ADMIN_PORT, METRICS_PORT):
            taken = held.enter_context(socket_of(host, NOBODY, "127.0.0.1"))
            taken.bind(("127.0.0.1", port))
            taken.listen()
        proxy = lab.launch(host, Launch(lab.programs[0], own))
        proxy.wait_ready()
        assert proxy.wait_log("admin server", "Address already in use")["level"] == "error"

    for port in (ADMIN_PORT, METRICS_PORT):
        proxy.wait_log(f"now has port {port}")
    assert (
        proxy.http(ADMIN_PORT, "/config_dump")[0] == proxy.http(METRICS_PORT, "/metrics")[0] == 200
    )
