"""What the control plane says about the mesh. Fields are named as on the wire.

Addresses are text. Change a record with dataclasses.replace.
"""

import dataclasses
import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from lab import protos

ADDRESS_TYPE = "type.googleapis.com/istio.workload.Address"
AUTHORIZATION_TYPE = "type.googleapis.com/istio.security.Authorization"

Ports = Mapping[int, int]  # Service port to target port; 0 stands for a named one.
Fields = dict[str, Any]


def spiffe_id(namespace: str, service_account: str, trust_domain: str = "cluster.local") -> str:
    return f"spiffe://{trust_domain}/ns/{namespace}/sa/{service_account}"


class _Record:
    def wire(self) -> Fields:
        """Arguments for the message's constructor. Subclasses redo the fields that differ."""
        return {name: _wire(value) for name, value in vars(self).items()}


def _wire(value: object) -> object:
    if isinstance(value, _Record):
        return value.wire()
    if isinstance(value, list | tuple):
        return [_wire(item) for item in value]
    return value


def _prefix(text: str) -> Fields:
    """`ip` or `ip/length`."""
    ip, _, length = text.partition("/")
    return {"address": ipaddress.ip_address(ip).packed, "length": int(length) if length else None}


def _ports(ports: Ports) -> list[Fields]:
    return [{"service_port": port, "target_port": target} for port, target in ports.items()]


@dataclass(frozen=True)
class NetworkAddress(_Record):
    address: str  # An IP address or, for a service, a CIDR.
    network: str = ""

    def wire(self) -> Fields:
        return {"network": self.network, **_prefix(self.address)}


@dataclass(frozen=True)
class NamespacedHostname(_Record):
    namespace: str
    hostname: str


@dataclass(frozen=True)
class Gateway(_Record):
    """A waypoint or network gateway. Plain text is an IP address on the default network."""

    destination: str | NetworkAddress | NamespacedHostname
    hbone_mtls_port: int = 15008

    def wire(self) -> Fields:
        to = self.destination
        to = NetworkAddress(to) if isinstance(to, str) else to
        kind = "address" if isinstance(to, NetworkAddress) else "hostname"
        return {kind: to.wire(), "hbone_mtls_port": self.hbone_mtls_port}


@dataclass(frozen=True)
class WeightedWaypoint(_Record):
    destination: Gateway
    weight: int


@dataclass(frozen=True)
class Locality(_Record):
    region: str = ""
    zone: str = ""
    subzone: str = ""


@dataclass(frozen=True)
class ApplicationTunnel(_Record):
    protocol: Literal["NONE", "PROXY"] = "NONE"
    port: int = 0


@dataclass(frozen=True)
class LoadBalancing(_Record):
    routing_preference: Sequence[
        Literal["UNSPECIFIED_SCOPE", "REGION", "ZONE", "SUBZONE", "NODE", "CLUSTER", "NETWORK"]
    ] = ()
    mode: Literal["UNSPECIFIED_MODE", "STRICT", "FAILOVER", "PASSTHROUGH"] = "UNSPECIFIED_MODE"
    health_policy: Literal["ONLY_HEALTHY", "ALLOW_ALL"] = "ONLY_HEALTHY"


@dataclass(frozen=True)
class Workload(_Record):
    type_url: ClassVar[str] = ADDRESS_TYPE

    name: str
    namespace: str = "default"
    addresses: Sequence[str] = ()
    uid: str = ""  # Empty: made from the name, as istiod does for a pod.
    network: str = ""
    tunnel_protocol: Literal["NONE", "HBONE", "LEGACY_ISTIO_MTLS"] = "HBONE"
    trust_domain: str = ""
    service_account: str = ""
    waypoint: Gateway | None = None
    network_gateway: Gateway | None = None
    node: str = ""
    canonical_name: str = ""
    canonical_revision: str = ""
    workload_type: Literal["DEPLOYMENT", "CRONJOB", "POD", "JOB"] = "DEPLOYMENT"
    workload_name: str = ""
    native_tunnel: bool = False
    authorization_policies: Sequence[str] = ()  # Authorization.key of each.
    status: Literal["HEALTHY", "UNHEALTHY"] = "HEALTHY"
    cluster_id: str = ""
    hostname: str = ""
    services: Mapping[str, Ports] = field(default_factory=dict)  # By Service.key.
    application_tunnel: ApplicationTunnel | None = None
    locality: Locality | None = None
    network_mode: Literal["STANDARD", "HOST_NETWORK"] = "STANDARD"
    capacity: int | None = None

    @property
    def key(self) -> str:
        return self.uid or f"Kubernetes//Pod/{self.namespace}/{self.name}"

    @property
    def identity(self) -> str:
        return spiffe_id(
            self.namespace, self.service_account or "default", self.trust_domain or "cluster.local"
        )

    @property
    def aliases(self) -> list[str]:
        return [f"{self.network}/{address}" for address in self.addresses]

    def joining(self, service: "Service", ports: Ports | None = None) -> "Workload":
        """This workload as an endpoint of `service`, with the service's ports unless given."""
        membership = {service.key: service.ports if ports is None else ports}
        return dataclasses.replace(self, services={**self.services, **membership})

    def wire(self) -> Fields:
        port_list = protos.message("istio.workload.PortList")
        return super().wire() | {
            "uid": self.key,
            "addresses": [ipaddress.ip_address(address).packed for address in self.addresses],
            "services": {key: port_list(ports=_ports(p)) for key, p in self.services.items()},
            "capacity": None if self.capacity is None else {"value": self.capacity},
        }

    def encode(self) -> bytes:
        return protos.encode("istio.workload.Address", workload=self.wire())


@dataclass(frozen=True)
class Service(_Record):
    type_url: ClassVar[str] = ADDRESS_TYPE

    name: str
    namespace: str = "default"
    addresses: Sequence[str | NetworkAddress] = ()
    ports: Ports = field(default_factory=dict)
    hostname: str = ""  # Empty: the name that Kubernetes would give it.
    subject_alt_names: Sequence[str] = ()
    waypoint: Gateway | None = None
    weighted_waypoints: Sequence[WeightedWaypoint] = ()
    load_balancing: LoadBalancing | None = None
    ip_families: Literal["AUTOMATIC", "IPV4_ONLY", "IPV6_ONLY", "DUAL"] = "AUTOMATIC"
    canonical: bool = False
    ingress_use_waypoint: bool = False
    visibility: Literal["PUBLIC", "NAMESPACE"] = "PUBLIC"

    @property
    def host(self) -> str:
        return self.hostname or f"{self.name}.{self.namespace}.svc.cluster.local"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.host}"

    @property
    def aliases(self) -> list[str]:
        return [f"{vip.network}/{vip.address}" for vip in self.vips]

    def at(self, port: int, ipv6: bool = False) -> tuple[str, int]:
        """The first address of the family, with `port`."""
        return next(vip.address for vip in self.vips if (":" in vip.address) == ipv6), port

    @property
    def vips(self) -> list[NetworkAddress]:
        return [NetworkAddress(vip) if isinstance(vip, str) else vip for vip in self.addresses]

    def wire(self) -> Fields:
        return super().wire() | {
            "hostname": self.host,
            "addresses": _wire(self.vips),
            "ports": _ports(self.ports),
        }

    def encode(self) -> bytes:
        return protos.encode("istio.workload.Address", service=self.wire())


@dataclass(frozen=True)
class Match(_Record):
    """Every field must pass. Text is `exact`, `prefix*`, `*suffix`, or `*` for presence."""

    namespaces: Sequence[str] = ()
    not_namespaces: Sequence[str] = ()
    principals: Sequence[str] = ()  # Without `spiffe://`.
    not_principals: Sequence[str] = ()
    service_accounts: Sequence[str] = ()  # `namespace/account`.
    not_service_accounts: Sequence[str] = ()
    source_ips: Sequence[str] = ()  # Addresses or CIDRs.
    not_source_ips: Sequence[str] = ()
    destination_ips: Sequence[str] = ()
    not_destination_ips: Sequence[str] = ()
    destination_ports: Sequence[int] = ()
    not_destination_ports: Sequence[int] = ()

    def wire(self) -> Fields:
        fields = super().wire()
        for name, convert in (
            ("namespaces", _string_match),
            ("principals", _string_match),
            ("service_accounts", _account_match),
            ("source_ips", _cidr),
            ("destination_ips", _cidr),
        ):
            for twin in (name, f"not_{name}"):
                fields[twin] = [convert(text) for text in fields[twin]]
        return fields


def _string_match(pattern: str) -> Fields:
    if pattern == "*":
        return {"presence": {}}
    if pattern.endswith("*"):
        return {"prefix": pattern[:-1]}
    return {"suffix": pattern[1:]} if pattern.startswith("*") else {"exact": pattern}


def _account_match(text: str) -> Fields:
    namespace, _, account = text.partition("/")
    return {"namespace": namespace, "serviceAccount": account}


def _cidr(text: str) -> Fields:
    return _prefix(ipaddress.ip_interface(text).with_prefixlen)


@dataclass(frozen=True)
class Authorization(_Record):
    """Matches if any rule does. A rule is one Match, or a list of clauses that must all hold,
    each a list of matches of which any will do."""

    type_url: ClassVar[str] = AUTHORIZATION_TYPE

    name: str
    action: Literal["ALLOW", "DENY"]
    rules: Sequence[Match | Sequence[Sequence[Match]]] = ()
    namespace: str = "default"
    scope: Literal["GLOBAL", "NAMESPACE", "WORKLOAD_SELECTOR"] = "NAMESPACE"
    dry_run: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def wire(self) -> Fields:
        rules = [[[rule]] if isinstance(rule, Match) else rule for rule in self.rules]
        return super().wire() | {
            "rules": [{"clauses": [{"matches": _wire(c)} for c in rule]} for rule in rules]
        }

    def encode(self) -> bytes:
        return protos.encode("istio.security.Authorization", **self.wire())


@dataclass(frozen=True)
class RawResource:
    """Any bytes under any name, for resources that the model cannot express."""

    type_url: str
    key: str
    body: bytes | None  # None leaves the body out.

    def encode(self) -> bytes | None:
        return self.body


Resource = Workload | Service | Authorization | RawResource
