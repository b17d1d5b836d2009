"""Workloads by the thousand, for the rows that load the control side."""

import dataclasses
import itertools
from collections.abc import Iterator

from bench.routes import SERVER_PORT
from lab import Host, Lab, LabError, large_mesh
from lab.model import Workload

_WORKLOADS_A_SERVICE = 20
_ADDRESSES = "100.64.0.0/10"  # Those that lab.large_mesh gives its workloads.
_ACK_TIMEOUT_SECONDS = 300
_STRIDE = 7919  # A prime, so that updates wander over the whole mesh.


def load_large_mesh(lab: Lab, workloads: int) -> None:
    lab.xds.ack_timeout = _ACK_TIMEOUT_SECONDS
    lab.xds.load(large_mesh.generate(workloads, workloads // _WORKLOADS_A_SERVICE))


def updates(workloads: int) -> Iterator[Workload]:
    """The large mesh's workloads, turning unhealthy one by one and then healthy again."""
    for count in itertools.count():
        number = count * _STRIDE % workloads
        member = large_mesh.workload(number, number % (workloads // _WORKLOADS_A_SERVICE))
        yield member if count // workloads % 2 else dataclasses.replace(member, status="UNHEALTHY")


class TransientWorkloads:
    """Workloads with labels of their own, each of which gives the client's proxy new series.

    They have no proxy, and `server`, which must run an echo server, answers for them all.
    """

    def __init__(self, lab: Lab, client: Host, server: Host) -> None:
        server.namespace.ip(f"route add local {_ADDRESSES} dev lo")
        client.namespace.ip(f"route add {_ADDRESSES} via {server.ipv4} dev eth0 onlink")
        self._lab = lab
        self._client = client
        self._numbers = itertools.count(1)

    def add_and_connect(self, count: int) -> list[Workload]:
        """Publishes that many new ones, and connects to each."""
        batch = [
            dataclasses.replace(large_mesh.workload(n, n), tunnel_protocol="NONE", services={})
            for n in itertools.islice(self._numbers, count)
        ]
        self._lab.xds.apply(*batch)
        for workload in batch:
            with self._client.connect((workload.addresses[0], SERVER_PORT)) as connection:
                connection.sendall(b"x")
                if connection.recv(1) != b"x":
                    raise LabError(f"{workload.name} did not answer")
        return batch
