"""The channel between two proxies: who may use it, what it leaks, and other releases' formats."""

import base64
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import flows
import pytest
from upgrades import Upgradable, flows_on, handed_over, handovers

from lab import Lab
from lab.handover_interceptor import (
    PREDECESSOR,
    SUCCESSOR,
    HandoverInterceptor,
    Intercepted,
    channel,
    packet,
)
from lab.proxy import ADMIN_PORT

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_engine]

NOBODY = 65534
FUTURE_VERSION = 1000
ASK_FOR_PODS = {"versions": [1], "purpose": "ASK_PODS"}
# Field 1000, as a number.
UNKNOWN_FIELD = b"\xc0\x3e\x01"


def as_nobody(end: socket.socket, call: str, directory: Path) -> None:
    """The kernel tells a socket's peer who called `connect` or `listen`."""
    script = f"import socket; socket.socket(fileno={end.fileno()}).{call}"
    command = [sys.executable, "-I", "-c", script]
    subprocess.run(command, pass_fds=[end.fileno()], user=NOBODY, cwd=directory, check=True)


def answers(end: socket.socket, request: bytes = b"") -> list[str]:
    """The kinds of all messages until the proxy hangs up."""
    kinds = []
    with end:
        try:
            if request:
                end.send(request)
        except ConnectionError:
            return []
        while item := Intercepted.read(SUCCESSOR, end):
            kinds.append(item.kind)
            item.close()
    return kinds


def call(path: Path) -> socket.socket:
    (end := channel()).connect(str(path))
    return end


@pytest.mark.two_users
def test_another_user_is_given_nothing_as_a_caller_or_as_a_successor(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held, proxy, directory = flows_on(mesh.ways, ["idle"]), mesh.a.proxy, mesh.a.directory
    path = directory / str(proxy.handover_socket())
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) == (0o600, os.geteuid())
    assert answers(call(path), packet(hello=ASK_FOR_PODS)) == ["hello", "pods"]

    directory.chmod(0o755)
    path.chmod(0o666)
    as_nobody(caller := channel(), f"connect('{path.name}')", directory)
    assert answers(caller, packet(hello=ASK_FOR_PODS)) in ([], ["refusal"])

    with channel() as impostor:
        impostor.bind(str(directory / f"culvert-{'0' * 16}.sock"))
        as_nobody(impostor, "listen()", directory)
        proxy.send_signal(signal.SIGTERM)
        assert answers(impostor.accept()[0]) in ([], ["refusal"])
        flows.check(held)
        mesh.a.start_successor().wait_ready()
        assert proxy.wait_exit() == 0
    flows.finish(held)


def test_nonsense_on_the_channel_harms_nothing(lab: Lab) -> None:
    mesh = Upgradable(lab, {"CULVERT_HANDOVER_TIMEOUT": None})
    held = flows_on(mesh.ways, ["idle"])
    path = mesh.a.directory / str(mesh.a.proxy.handover_socket())

    for request in (
        b"\0\xff\xff\xff",
        b"\7hello",
        b"\0",
        packet(release={"released": [True]}),
        packet(offer={"parcels": [{}]}),
        packet(hello={"versions": [1]}),
        packet(hello={"purpose": "ASK_PODS"}),
    ):
        assert answers(call(path), request) in ([], ["refusal"]), request

    with call(path):  # A caller that says nothing holds up no other.
        assert answers(call(path), packet(hello=ASK_FOR_PODS)) == ["hello", "pods"]
    mesh.a.replace_proxy()
    flows.finish(held)


def test_no_key_reaches_a_log_a_page_or_the_disk(lab: Lab) -> None:
    mesh = Upgradable(lab, {"RUST_LOG": "trace"})
    held = flows_on(mesh.ways, ["idle"])
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()
    secrets = set()

    with HandoverInterceptor(mesh.a, new) as interceptor:
        old.send_signal(signal.SIGTERM)
        for item in interceptor.messages():
            for tunnel in (t for group in item.message.offer.parcels for t in group.tunnels):
                secrets |= {tunnel.tls.read.secret[:12], tunnel.tls.write.secret[:12]}
            if item.kind == "done":
                break
        interceptor.deliver()

    assert old.wait_exit() == 0
    pages = [new.http(ADMIN_PORT, page)[1].encode() for page in ("/config_dump", "/status")]
    flows.finish(held)
    new.stop()
    files = [path.read_bytes() for path in lab.directory.rglob("*") if path.is_file()]
    everything = b"".join([*pages, *files])
    assert len(secrets) >= 4
    assert b"took over" in everything
    for secret in secrets:
        for form in (secret, secret.hex().encode(), base64.b64encode(secret)):
            assert form.lower() not in everything.lower()


def test_an_unknown_version_is_declined_and_a_common_one_is_agreed_on(lab: Lab) -> None:
    mesh = Upgradable(lab)
    held = flows_on(mesh.ways)
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()

    with HandoverInterceptor(mesh.a, new) as interceptor, flows.under_way(held):
        old.send_signal(signal.SIGTERM)
        messages = interceptor.messages()
        # The predecessor is of a later release, which has no version in common with the successor.
        for item in messages:
            if item.sender == SUCCESSOR:
                break
            item.message.hello.versions[:] = [FUTURE_VERSION]
        assert item.kind == "refusal"
        assert b"version" in item.message.refusal.reason

        # The successor is, and chooses a version that it was not offered.
        interceptor.until("hello", SUCCESSOR).message.hello.versions[:] = [FUTURE_VERSION]
        assert next(messages).kind in ("hello", "refusal")
        interceptor.hang_up()
        assert handovers(new, "in") == {}

        # The predecessor is, but still speaks ours, to which it has added fields.
        for item in messages:
            if item.sender == PREDECESSOR:
                from_the_future(item)
            if item.kind == "done":
                break
        interceptor.deliver()

    assert old.wait_exit() == 0
    assert handovers(new, "in") == {"moved": len(held)}
    flows.finish(held)


def from_the_future(item: Intercepted) -> None:
    if item.kind == "hello":
        item.message.hello.versions.append(FUTURE_VERSION)
    parts = [getattr(item.message, item.kind)]
    for group in item.message.offer.parcels:
        parts += [group, *group.connections, *(tunnel.tls for tunnel in group.tunnels)]
    for part in parts:
        part.MergeFromString(UNKNOWN_FIELD)


def test_what_the_successor_cannot_read_stays_with_the_predecessor(lab: Lab) -> None:
    mesh = Upgradable(lab)
    tunnelled, plain = flows_on(mesh.ways[:2]), flows_on(mesh.ways[2:])
    old, new = mesh.a.proxy, mesh.a.start_successor()
    new.wait_ready()

    with HandoverInterceptor(mesh.a, new) as interceptor:
        with flows.under_way(tunnelled + plain):
            old.send_signal(signal.SIGTERM)
            for item in interceptor.messages():
                for tunnel in (t for p in item.message.offer.parcels for t in p.tunnels):
                    tunnel.tls.cipher_suite = 0x13FF
                if item.kind == "done":
                    break
            assert item.message.done.declined == len(tunnelled)
            interceptor.deliver()
        assert handovers(old, "out") == {"moved": len(plain), "declined": len(tunnelled)}
        flows.finish(tunnelled)
        assert old.wait_exit() == 0

    assert handed_over(old) == len(plain)
    new.wait_log(f"took over {len(plain)} connections; declined: {len(tunnelled)}; lost: 0")
    flows.finish(plain)
