"""The control plane's name, when the nameserver has stopped answering."""

import pytest
from common import ECHO_PORT, echoes
from resolver import DEFAULT_RESOLVER, datagram_socket

from lab import Lab
from lab.network import CONTROL_IPV4

pytestmark = [pytest.mark.culvert_only, pytest.mark.one_proxy, pytest.mark.one_engine]


def test_certificates_come_and_the_exit_is_prompt_while_lookups_hang(lab: Lab) -> None:
    node = lab.node("a")
    node.proxy.wait_ready()
    nameserver = datagram_socket(lab.outer, CONTROL_IPV4)
    nameserver.bind(DEFAULT_RESOLVER)
    etc = node.proxy.host.etc
    (etc / "resolv.conf").write_text(f"nameserver {CONTROL_IPV4}\noptions timeout:30 attempts:5\n")
    (etc / "hosts").write_text("")

    client, server = node.pod("client"), node.pod("server")
    server.serve(ECHO_PORT)

    assert b"istiod" in nameserver.recv(512)
    for pod in (client, server):
        lab.ca.wait_for_requests(pod.identity)
    assert echoes(client, server.at(ECHO_PORT))
    node.proxy.stop()
