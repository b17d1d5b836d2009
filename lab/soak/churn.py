"""What a soak does to the mesh. One thing at a time, so that each failure has a known cause."""

import contextlib
import itertools
import random
import socket
import time
from collections.abc import Callable

from lab import LabError
from lab.ca import Issuance
from lab.model import Authorization, Match
from lab.pki import Authority
from lab.proxy import LogLine
from lab.rpc import RpcServer
from lab.soak.site import CERTIFICATE_SECONDS, ECHO_PORT, Site
from lab.soak.traffic import exchange, transfer

_TRANSFER_BYTES = 200_000
_POD_ADDRESSES = 3  # Few, so that each is used again and again.
_POOL_SIZE, _POOL_REPLACED, _POOL_MESSAGE_BYTES = 150, 10, 20_000
_POLICIES_A_BURST = 30
_GUEST, _BRIEF = "guest", "brief-"


def explains(line: LogLine) -> bool:
    """Whether a line of the log is about a pod that is denied or removed on purpose."""
    names = (line.get(f"{end}.workload", "") for end in ("src", "dst"))
    return any(name == _GUEST or name.startswith(_BRIEF) for name in names)


def _expect_cut(connection: socket.socket, what: str) -> None:
    with connection, contextlib.suppress(ConnectionResetError):
        raise LabError(f"{what} gave {connection.recv(1)!r}, not a reset")


class Churn:
    def __init__(self, site: Site, dice: random.Random, outage_seconds: float) -> None:
        lab = self._lab = site.lab
        self._site = site
        self._dice = dice
        self._outage_seconds = outage_seconds
        self._numbers = itertools.count()
        self._guest = site.a.pod(_GUEST)
        self._jobs = lab.service("jobs", {80: ECHO_PORT})
        self._addresses = [
            lab.network.allocate("10.244.0.0", "fd00:244::") for _ in range(_POD_ADDRESSES)
        ]
        self._pool: list[socket.socket] = []
        # What to do, and how many times in each round.
        self._steps: dict[str, tuple[Callable[[], None], int]] = {
            "pods added and removed": (self._pod, 4),
            "policies added and removed": (self._policy, 3),
            "bursts of policy changes": (self._policy_burst, 2),
            "uses of the idle pool": (self._use_pool, 1),
            "changes of issuer": (self._issuer, 1),
            "xDS restarts": (self._restart_xds, 1),
            "CA restarts": (lambda: self._interrupt(lab.ca), 1),
            "node agent restarts": (self._restart_agent, 1),
        }
        self.done = dict.fromkeys(self._steps, 0)

    def round(self) -> list[str]:
        """Every kind of step, in an order of its own."""
        names = [name for name, (_, times) in self._steps.items() for _ in range(times)]
        self._dice.shuffle(names)
        return names

    def take(self, name: str) -> None:
        self._steps[name][0]()
        self.done[name] += 1

    def finish(self) -> None:
        while self._pool:
            transfer(self._pool.pop(), 0, 0)

    def _check(self, connection: socket.socket) -> None:
        transfer(connection, _TRANSFER_BYTES, self._dice.getrandbits(64))

    def _pod(self) -> None:
        """One with a new name and identity calls, is called, and is removed in mid-connection."""
        site, number = self._site, next(self._numbers)
        node = self._dice.choice([site.a, site.b])
        pod = node.pod(f"{_BRIEF}{number}", addresses=self._addresses[number % _POD_ADDRESSES])
        pod.serve(ECHO_PORT)
        pod.join(self._jobs)
        self._check(pod.connect(site.server.at(ECHO_PORT)))
        self._check(site.client.connect(self._jobs.at(80)))
        held = pod.connect(site.server.at(ECHO_PORT))
        exchange(held, b"still here")

        node.remove(pod)

        _expect_cut(held, "a removed pod's connection")
        pod.close_sockets()
        pod.namespace.close()

    def _policy(self) -> None:
        target = self._site.server.at(ECHO_PORT)
        rules = [Match(principals=[self._guest.principal])]
        policy = Authorization(f"no-guests-{next(self._numbers)}", "DENY", rules)
        held = self._guest.connect(target)
        exchange(held, b"admitted")

        self._lab.xds.apply(policy)

        _expect_cut(held, "a connection that a new policy denies")
        _expect_cut(self._guest.connect(target), "a denied connection")
        self._lab.xds.remove(policy)
        self._check(self._guest.connect(target))

    def _policy_burst(self) -> None:
        """None denies anything. Half are in the routes' namespace, and so concern their pods."""
        policies = [
            Authorization(
                f"burst-{number}",
                "DENY",
                [Match(namespaces=[f"nobody-{next(self._numbers)}"])],
                namespace=("default", "elsewhere")[number % 2],
            )
            for number in range(_POLICIES_A_BURST)
        ]
        for policy in policies:
            self._lab.xds.push(policy)
        self._check(self._guest.connect(self._site.server.at(ECHO_PORT)))
        self._lab.xds.remove(*policies)

    def _use_pool(self) -> None:
        """Its connections idle between uses, and the oldest few are replaced."""
        site = self._site
        for connection in self._pool[:_POOL_REPLACED]:
            self._check(connection)
        del self._pool[:_POOL_REPLACED]
        while len(self._pool) < _POOL_SIZE:
            self._pool.append(site.client.connect(site.server.at(ECHO_PORT)))
        for connection in self._pool:
            exchange(connection, self._dice.randbytes(_POOL_MESSAGE_BYTES))

    def _issuer(self) -> None:
        signer = Authority(f"issuer {next(self._numbers)}", self._lab.authority)
        self._lab.ca.default = Issuance(authority=signer, lifetime=CERTIFICATE_SECONDS)

    def _interrupt(self, server: RpcServer) -> None:
        server.stop()
        time.sleep(self._outage_seconds)
        server.start()

    def _restart_xds(self) -> None:
        self._interrupt(self._lab.xds)
        self._lab.xds.wait_for_proxies(len(self._lab.nodes))

    def _restart_agent(self) -> None:
        node = self._dice.choice(self._lab.nodes)
        node.agent.restart()
        node.proxy.wait_ready()
