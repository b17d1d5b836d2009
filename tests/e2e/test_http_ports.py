"""HTTP's own rules, on the readiness, metrics and admin ports."""

import email.utils
import time

import pytest

from lab import Lab, Proxy, apps
from lab.proxy import ADMIN_PORT, METRICS_PORT, READINESS_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy, pytest.mark.one_engine]

PAGES = {READINESS_PORT: "/healthz/ready", METRICS_PORT: "/metrics", ADMIN_PORT: "/status"}


@pytest.fixture
def proxy(lab: Lab) -> Proxy:
    ready = lab.node("a").proxy
    ready.wait_ready()
    return ready


def ask(proxy: Proxy, port: int, request: str, hosts: int = 1) -> tuple[int, dict[str, str], str]:
    """The status, the headers and the body."""
    lines = [f"{request} HTTP/1.1", *["Host: localhost"] * hosts, "Connection: close", "", ""]
    with proxy.host.connect(("127.0.0.1", port)) as connection:
        connection.sendall("\r\n".join(lines).encode())
        head, _, body = apps.read_to_end(connection).decode("latin-1").partition("\r\n\r\n")
    status, *fields = head.split("\r\n")
    return int(status.split()[1]), dict(field.split(": ", 1) for field in fields), body


def test_head_gets_the_headers_alone(proxy: Proxy) -> None:
    for port, path in PAGES.items():
        status, _, body = ask(proxy, port, f"HEAD {path}")
        assert (status, body) == (200, "")


def test_a_method_that_must_not_act_is_told_which_may(proxy: Proxy) -> None:
    for path, allowed in {
        "/quitquitquit": "POST",
        "/logging?level=off": "POST",
        "/debug/pprof/profile?seconds=1": "GET, POST",
        "/debug/pprof/heap/profiling?activate=true": "GET, POST",
    }.items():
        status, headers, _ = ask(proxy, ADMIN_PORT, f"HEAD {path}")
        assert (status, headers.get("allow")) == (405, allowed)


def test_a_target_may_be_absolute(proxy: Proxy) -> None:
    for port, path in PAGES.items():
        assert ask(proxy, port, f"GET http://localhost:{port}{path}")[0] == 200


def test_a_request_names_exactly_one_host(proxy: Proxy) -> None:
    for port, path in PAGES.items():
        assert [ask(proxy, port, f"GET {path}", hosts)[0] for hosts in range(3)] == [400, 200, 400]


def test_a_response_has_the_date(proxy: Proxy) -> None:
    before = time.time()
    _, headers, _ = ask(proxy, ADMIN_PORT, "GET /nothing")
    assert (
        before - 2 <= email.utils.parsedate_to_datetime(headers["date"]).timestamp() <= time.time()
    )
