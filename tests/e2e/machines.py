"""A virtual machine that installs its own rules with `culvert redirect`, and what it may run."""

import contextlib
import ctypes
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from lab import Host, Lab, Pod, apps, wait_until
from lab.apps import Address
from lab.proxy import Environment, Launch, Proxy

SSH_PORT = 22
NOBODY = 65534
CONTAINER = ("172.17.0.2", "fd00:17::2")

_SHOW_STATE = """
nft --stateless list ruleset
for v in -4 -6; do ip $v rule; ip $v route show table all | grep -v 'fe80:\\|ff00:'; done
tc qdisc; for device in lo eth0; do tc filter show dev $device egress; done
"""

_libc = ctypes.CDLL(None)


class Machine:
    def __init__(self, lab: Lab, name: str = "machine") -> None:
        self.lab = lab
        self.program: Path = lab.programs[0]
        self.host: Pod = lab.pod(name)
        self.env = {
            "CULVERT_ENV_FILE": "",
            "PROXY_MODE": "dedicated",
            "PROXY_WORKLOAD_INFO": f"default/{name}/{name}",
            "PACKET_MARK": "1337",
        }

    def culvert(self, *arguments: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.host.run([self.program, *arguments], env=self.env, check=check)

    def install(self, *options: str) -> str:
        """Excludes the control plane's address, and returns what the command said."""
        return self.culvert(
            "redirect",
            "install",
            f"--exclude-outbound={','.join(self.lab.outer.addresses)}",
            f"--exclude-inbound-ports={SSH_PORT}, 15020, 15021",
            *options,
        ).stderr

    def launch_proxy(self, env: Environment | None = None) -> Proxy:
        self.proxy = self.lab.launch(self.host, Launch(self.program, {**self.env, **(env or {})}))
        return self.proxy

    def start_proxy(self, env: Environment | None = None) -> Proxy:
        self.launch_proxy(env).wait_ready()
        return self.proxy

    def start(self) -> Proxy:
        self.install()
        return self.start_proxy()

    def network_state(self) -> str:
        return self.host.run(["sh", "-c", _SHOW_STATE], check=False).stdout

    def add_container(self) -> Host:
        """A host behind the bridge docker0."""
        container = Host(self.lab.network, "container", CONTAINER)
        self.host.namespace.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})
        self.host.namespace.ip(
            "link add docker0 up type bridge mcast_snooping 0",
            "address add 172.17.0.1/16 dev docker0",
            "address add fd00:17::1/64 dev docker0 nodad",
            "link add veth0 up master docker0 type veth"
            f" peer eth0 netns {container.namespace.path}",
        )
        container.namespace.ip(
            "link set eth0 up",
            f"address add {CONTAINER[0]}/16 dev eth0",
            f"address add {CONTAINER[1]}/64 dev eth0 nodad",
            "route add default via 172.17.0.1",
            "route add ::/0 via fd00:17::1",
        )
        wait_until(lambda: self.host.namespace.is_running("docker0"), "the bridge")
        return container


@contextlib.contextmanager
def as_user(uid: int) -> Iterator[None]:
    """The sockets that this thread makes meanwhile are that user's."""
    own = _libc.setfsuid(uid)
    try:
        yield
    finally:
        _libc.setfsuid(own)


def socket_of(host: Host, uid: int, ip: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
    """A user's socket of the family of `ip`. The caller closes it."""
    with host.namespace.entered(), as_user(uid):
        return socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, kind)


def begin_connecting(client: Host, address: Address, uid: int = 0) -> socket.socket:
    """Returns once the SYN has been sent. The caller closes the socket."""
    connection = socket_of(client, uid, address[0])
    connection.setblocking(False)
    connection.connect_ex(address)
    return connection


def works(client: Host, address: Address) -> bool:
    """Whether a new connection gets its message back. A refusal is a no, and a hang an error."""
    try:
        with client.connect(address) as connection:
            return apps.round_trip(connection)
    except ConnectionRefusedError:
        return False


def counted(host: Host, counter: str) -> int:
    """The packets of a named counter of the table `inet firewall`."""
    words = host.run(["nft", "list", "counter", "inet", "firewall", counter]).stdout.split()
    return int(words[words.index("packets") + 1])
