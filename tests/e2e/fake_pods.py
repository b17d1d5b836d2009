"""Waypoints, gateways and applications that the routing scenarios share."""

import collections
from collections.abc import Callable
from typing import Any

from common import ECHO_PORT, greeting

from lab import Host, Lab, Pod, apps
from lab.apps import Address
from lab.hbone import Handler, HboneServer
from lab.model import Gateway
from lab.tunnel import Stream

# An endpoint with this capacity is chosen before those with 1, all but once in a billion times.
FIRST = 1 << 31


class HbonePod:
    """A workload that answers HBONE itself. By default it greets with its name and ends."""

    def __init__(self, lab: Lab, name: str, handler: Handler | None = None, **fields: Any) -> None:
        self.pod = lab.pod(name, **fields)
        self.gateway = Gateway(self.pod.addresses[0])
        credentials = lab.authority.issue(self.pod.identity)
        self.server = HboneServer(self.pod, credentials, handler or self._greet)

    @property
    def authorities(self) -> list[str]:
        """The authority of every request so far."""
        return [stream.headers[":authority"] for stream in self.server.streams]

    def _greet(self, stream: Stream) -> None:
        stream.respond()
        stream.sendall(self.pod.name.encode())
        stream.shutdown()


def greeting_pod(make: Callable[..., Pod], name: str, port: int = ECHO_PORT, **fields: Any) -> Pod:
    """A pod from Node.pod or Lab.pod, whose application greets with the pod's name."""
    pod = make(name, **fields)
    pod.serve(port, apps.greeter(name))
    return pod


def plain_pod(lab: Lab, name: str, port: int = ECHO_PORT, **fields: Any) -> Pod:
    """A greeting pod with no proxy: the cheapest endpoint."""
    return greeting_pod(lab.pod, name, port, tunnel_protocol="NONE", **fields)


def answers(client: Host, address: Address, count: int = 10) -> collections.Counter[str]:
    """Counts which endpoints answer `count` new connections."""
    return collections.Counter(greeting(client, address) for _ in range(count))
