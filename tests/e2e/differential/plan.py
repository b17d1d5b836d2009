"""The names and addresses of every generated mesh. They are few, so that records collide."""

from dataclasses import dataclass

from lab.model import Workload, spiffe_id

NETWORK, FAR_NETWORK = "home", "far"
NODE = "here"
TENANTS = ("alpha", "beta", "gamma")
GATEWAYS = "gateways"  # The namespace of every waypoint, in which no tenant may write.
FAR_IDENTITY = spiffe_id("far", "far")


def _pairs(ipv4: str, ipv6: str, count: int) -> list[tuple[str, str]]:
    return [(f"{ipv4}{n}", f"{ipv6}{n}") for n in range(1, count + 1)]


POD_IPS = _pairs("10.244.1.", "fd00:244:1::", 8)
CLUSTER_IPS = _pairs("10.96.1.", "fd00:96:1::", 6)
WAYPOINT_IPS = _pairs("10.244.2.", "fd00:244:2::", 2)
WAYPOINT_VIPS = _pairs("10.96.2.", "fd00:96:2::", 2)
OUTSIDE_IPS = _pairs("198.18.1.", "2001:db8:1::", 3)
VIRTUAL_IPS = _pairs("240.240.0.", "2001:2::", 16)
GATEWAY_IP = "198.18.2.1"
PREFIXES = ("10.0.0.0/8", "10.96.1.0/24", "10.244.1.0/30", "198.18.1.0/24", "::/0", "0.0.0.0/0")
ALL_IPS = [
    GATEWAY_IP,
    *(
        ip
        for pool in (POD_IPS, CLUSTER_IPS, WAYPOINT_IPS, WAYPOINT_VIPS, OUTSIDE_IPS, VIRTUAL_IPS)
        for pair in pool
        for ip in pair
    ),
]

PORTS = (80, 443)  # That clients dial.
TARGET_PORTS = (8080, 9090)

# What the cluster's resolver knows. The last is an ExternalName Service, which istiod never sends.
ZONE = {
    "api.example": OUTSIDE_IPS[0],
    "db.example": OUTSIDE_IPS[1][:1],
    "alias.beta.svc.cluster.local": OUTSIDE_IPS[2],
}
SERVICE_NAMES = ("web", "db")
ENTRY_HOSTS = (
    *("api.example", "api.example", "db.example", "gone.example", "Mixed.Example"),
    *("*.example", "*.beta", "*.local", "*.beta.svc.cluster.local"),
    *("web.beta", "web.beta.svc.cluster.local", "alias.beta.svc.cluster.local"),
)
NAMES = (
    *("api.example", "db.example", "gone.example", "mixed.example", "a.b.example"),
    *("api.example.alpha.svc.cluster.local", "alias.beta.svc.cluster.local"),
    *("web", "db", "web.beta", "web.alpha.svc", "db.gamma", "web.beta.svc.cluster.local"),
    *("web.alpha.svc.cluster.local", "web.beta.alpha.svc.cluster.local"),
)


def _local_pod(name: str, namespace: str, number: int) -> Workload:
    addresses = f"10.244.0.{number}", f"fd00:244::{number}"
    return Workload(name, namespace, addresses, network=NETWORK, node=NODE, service_account=name)


# The pods that the proxy under test serves.
CLIENTS = {"alpha": _local_pod("a", "alpha", 101), "beta": _local_pod("b", "beta", 102)}
SERVER = _local_pod("server", "alpha", 103)
LOCAL_PODS = (*CLIENTS.values(), SERVER)

CALLERS = (None, *(spiffe_id(ns, account) for ns in TENANTS[:2] for account in ("web", "job")))
CALLER_IPS = (*POD_IPS[0], *OUTSIDE_IPS[0])


@dataclass(frozen=True)
class Dial:
    """A connection from the client of a namespace."""

    namespace: str
    ip: str
    port: int


@dataclass(frozen=True)
class Call:
    """A connection to SERVER: in a tunnel, or with no identity in plaintext."""

    identity: str | None
    source_ip: str
    port: int


@dataclass(frozen=True)
class Query:
    """A DNS query from the client of a namespace."""

    namespace: str
    name: str
    kind: str


Probe = Dial | Call | Query
