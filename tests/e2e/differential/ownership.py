"""Who owns an address, by the table "Shared addresses" of docs/routing.md.

This is a second reading of that table, and shares no code with the proxy.
"""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

from differential.history import Record, is_kubernetes, is_pod, only
from lab.model import Service, Workload

_VIRTUAL = [ipaddress.ip_network(prefix) for prefix in ("240.0.0.0/4", "2001:2::/48")]


@dataclass(frozen=True)
class Claims:
    """The records that claim one address, as one client sees them. Each list has the best first."""

    workloads: list[Workload]
    exact: list[Service]
    covering: list[Service]

    @property
    def services(self) -> list[Service]:
        return self.exact or self.covering

    @property
    def all(self) -> list[Workload | Service]:
        return [*self.workloads, *self.exact, *self.covering]


def prefix_length(service: Service, network: str, ip: str) -> int | None:
    """That of its longest prefix, or exact address, that holds `ip`."""
    prefixes = [ipaddress.ip_network(vip.address) for vip in service.vips if vip.network == network]
    return max((p.prefixlen for p in prefixes if ipaddress.ip_address(ip) in p), default=None)


def visible_services(records: Sequence[Record], client: str) -> list[Service]:
    """In the client's namespace, then canonical, then the earliest."""
    seen = [s for s in only(Service, records) if s.visibility == "PUBLIC" or s.namespace == client]
    return sorted(seen, key=lambda service: (service.namespace != client, not service.canonical))


def has_waypoint(service: Service) -> bool:
    return bool(service.waypoint) or any(each.weight for each in service.weighted_waypoints)


def is_passthrough(service: Service) -> bool:
    return service.load_balancing is not None and service.load_balancing.mode == "PASSTHROUGH"


def claims_on(records: Sequence[Record], network: str, ip: str, client: str) -> Claims:
    def strength(workload: Workload) -> tuple[bool, ...]:
        pod, healthy = is_pod(workload), workload.status == "HEALTHY"
        meshed = workload.tunnel_protocol == "HBONE", bool(workload.waypoint) and not pod
        return pod, pod and healthy, "/networking.istio.io/" not in workload.key, *meshed, healthy

    workloads = [
        workload
        for workload in only(Workload, records)
        if (workload.network, workload.network_mode) == (network, "STANDARD")
        and ip in workload.addresses
    ]
    lengths = [(s, prefix_length(s, network, ip)) for s in visible_services(records, client)]
    whole = ipaddress.ip_address(ip).max_prefixlen
    exact = [service for service, length in lengths if length == whole]
    covering = [(s, length) for s, length in lengths if length is not None and length < whole]
    covering.sort(key=lambda claim: (claim[0].namespace != client, -claim[1]))
    return Claims(
        sorted(workloads, key=strength)[::-1],
        sorted(exact, key=lambda service: not passes_for_kubernetes(service, records)),
        [service for service, _ in covering],
    )


def owner_of(
    records: Sequence[Record], network: str, ip: str, port: int, client: str
) -> Workload | Service | None:
    claims = claims_on(records, network, ip, client)
    workload = next(iter(claims.workloads), None)
    if workload and (is_pod(workload) or not claims.exact):
        return workload
    if not claims.services:
        return None
    service = claims.services[0]
    if claims.exact and passes_for_kubernetes(service, records):
        return service
    if not _takes(service, port):
        service = _entry_with_port(records, claims, port, client) or service
    if workload and not _prevails(records, service, workload, ip, port, client):
        return workload
    return service


def passes_for_kubernetes(service: Service, records: Sequence[Record]) -> bool:
    if any(map(is_kubernetes, only(Service, records))):
        return is_kubernetes(service)
    return service.host.startswith(f"{service.name}.{service.namespace}.svc.")


def _takes(service: Service, port: int) -> bool:
    return port in service.ports or has_waypoint(service) or is_passthrough(service)


def _entry_with_port(
    records: Sequence[Record], claims: Claims, port: int, client: str
) -> Service | None:
    entries = claims.covering
    if claims.exact:
        host = claims.exact[0].host.lower()
        visible = visible_services(records, client)
        entries = [s for s in visible if s in claims.exact or s.host.lower() == host]
    entries = [entry for entry in entries if not passes_for_kubernetes(entry, records)]
    if not any(port in entry.ports for entry in entries):
        return None
    return next(entry for entry in entries if port in entry.ports or has_waypoint(entry))


def _prevails(
    records: Sequence[Record], entry: Service, workload: Workload, ip: str, port: int, client: str
) -> bool:
    meshed = bool(workload.waypoint) or workload.tunnel_protocol == "HBONE"
    if entry.namespace == workload.namespace:
        if port not in entry.ports or is_passthrough(entry) or workload.waypoint:
            return has_waypoint(entry)
        return entry.key in workload.services or not meshed or _tunnels(records, entry)
    if any(ipaddress.ip_address(ip) in prefix for prefix in _VIRTUAL):
        return True
    if not _takes(entry, port):
        return False
    if not meshed or entry.namespace == client:
        return True
    if workload.namespace == client and "/ServiceEntry/" not in workload.key:
        return False
    if records.index(entry) < records.index(workload):
        return True
    services = [s for s in only(Service, records) if s.key in workload.services]
    return _tunnels(records, entry) and not any(passes_for_kubernetes(s, records) for s in services)


def _tunnels(records: Sequence[Record], entry: Service) -> bool:
    endpoints = [w for w in only(Workload, records) if entry.key in w.services]
    protocols = {w.tunnel_protocol for w in endpoints if w.status == "HEALTHY"}
    return has_waypoint(entry) or (protocols == {"HBONE"} and not is_passthrough(entry))
