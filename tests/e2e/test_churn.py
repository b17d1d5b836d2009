"""Connections that end in every way and at any moment, among others that must not notice."""

import contextlib
import functools
import random
import socket

import pytest
from common import ECHO_PORT, Mesh

from lab import WAIT_TIMEOUT, Host, Lab, Proxy, apps, wait_until
from lab.apps import Address

CALLERS = 12
CONNECTIONS_EACH = 40
FICKLE_PORT = 9000
SIZES = (0, 1, 100, 16_384, 70_000, 600_000)


def misbehave(connection: socket.socket, dice: random.Random) -> None:
    """Takes a few steps at random, without ever waiting, and leaves by a close or a reset."""
    connection.setblocking(False)
    for _ in range(dice.randrange(5)):
        with contextlib.suppress(OSError):
            step = dice.random()
            if step < 0.55:
                connection.send(bytes(dice.choice(SIZES)))
            elif step < 0.85:
                connection.recv(apps.CHUNK_BYTES)
            else:
                connection.shutdown(socket.SHUT_WR)
    dice.choice([apps.abort, socket.socket.close])(connection)


def call(routes: list[tuple[Host, Host]], seed: int) -> None:
    dice = random.Random(seed)
    for number in range(CONNECTIONS_EACH):
        client, server = dice.choice(routes)
        port = dice.choice([ECHO_PORT, FICKLE_PORT, 9])
        if number % 4 == 0:
            echo_exactly(client, server.at(ECHO_PORT), dice.choice(SIZES), seed)
        else:
            connection = client.connect(server.at(port, ipv6=dice.random() < 0.3))
            if port == ECHO_PORT and dice.random() < 0.5:
                assert apps.round_trip(connection)
            misbehave(connection, dice)


def echo_exactly(client: Host, address: Address, size: int, seed: int) -> None:
    with client.connect(address) as connection:
        sent = apps.in_background(lambda: apps.send_checksummed(connection, size, seed))
        assert apps.receive_checksummed(connection) == sent.result(WAIT_TIMEOUT)


def has_closed_everything(proxy: Proxy) -> bool:
    scrape = proxy.metrics()
    opened = scrape.total("istio_tcp_connections_opened_total")
    return opened > 0 and opened == scrape.total("istio_tcp_connections_closed_total")


@pytest.mark.parametrize("workers", [1, 3])
def test_rude_connections_harm_no_others_and_are_all_accounted_for(lab: Lab, workers: int) -> None:
    mesh = Mesh(
        lab, {"ZTUNNEL_WORKER_THREADS": str(workers), "POOL_MAX_STREAMS_PER_CONNECTION": "5"}
    )
    outside = lab.host("outside")
    outside.serve(ECHO_PORT)
    for server in (mesh.server, outside):
        server.serve(FICKLE_PORT, functools.partial(misbehave, dice=random.Random(workers)))
    routes: list[tuple[Host, Host]] = [(mesh.client, mesh.server)] * 3
    routes += [(mesh.client, outside), (outside, mesh.server)]

    callers = [apps.in_background(functools.partial(call, routes, n)) for n in range(CALLERS)]

    for caller in callers:
        caller.result()
    for proxy in lab.proxies:
        wait_until(functools.partial(has_closed_everything, proxy), "every connection to be closed")


def test_pods_may_be_removed_in_the_middle_of_transfers(lab: Lab) -> None:
    mesh = Mesh(lab, {"ZTUNNEL_WORKER_THREADS": "2"})
    held = mesh.connect()

    def flood(connection: socket.socket) -> None:
        sending = apps.in_background(lambda: apps.send_checksummed(connection, 1 << 40))
        with contextlib.suppress(ConnectionError):
            apps.receive_checksummed(connection)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        sending.exception(WAIT_TIMEOUT)  # It must be over before the descriptor is freed for reuse.

    for number, node in enumerate([mesh.a, mesh.b] * 2):
        pod = node.pod(f"brief{number}")
        pod.serve(ECHO_PORT)
        routes = [(pod, mesh.server), (mesh.client, pod)] * 3
        connections = [client.connect(server.at(ECHO_PORT)) for client, server in routes]
        assert all(map(apps.round_trip, connections))
        floods = [apps.in_background(functools.partial(flood, each)) for each in connections]
        assert apps.round_trip(held)
        unanswered = [client.connect(server.at(ECHO_PORT, True)) for client, server in routes]

        node.agent.delete(pod.uid)

        for each in floods:
            each.result(WAIT_TIMEOUT)
        for connection in connections + unanswered:
            apps.abort(connection)
    assert apps.round_trip(held)
