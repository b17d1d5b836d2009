"""The records that istiod makes of ServiceEntries and WorkloadEntries."""

import ipaddress
from typing import Any

from lab.model import LoadBalancing, NetworkAddress, Ports, Service, Workload

_GROUP = "Kubernetes/networking.istio.io"

RESOLUTION_NONE = LoadBalancing(mode="PASSTHROUGH", health_policy="ALLOW_ALL")


def service_entry(
    key: str, host: str, ports: Ports, *addresses: str | NetworkAddress, **fields: Any
) -> Service:
    """The record for one host of the entry `namespace/name`. `fields` are those of Service."""
    namespace, name = key.split("/")
    return Service(name, namespace, addresses, ports, host, **fields)


def entry_endpoint(entry: Service, address: str, **fields: Any) -> Workload:
    """One of the entry's own `endpoints`, by address or by hostname."""
    uid = f"{_GROUP}/ServiceEntry/{entry.namespace}/{entry.name}/{address}"
    return _workload(uid, f"{entry.namespace}/{entry.name}", address, fields).joining(entry)


def workload_entry(key: str, address: str, **fields: Any) -> Workload:
    """The WorkloadEntry `namespace/name`. `fields` are those of Workload."""
    return _workload(f"{_GROUP}/WorkloadEntry/{key}", key, address, fields)


def _workload(uid: str, key: str, address: str, fields: dict[str, Any]) -> Workload:
    namespace, name = key.split("/")
    record: dict[str, Any] = {"uid": uid, "tunnel_protocol": "NONE", "workload_type": "POD"}
    try:
        record["addresses"] = (str(ipaddress.ip_address(address)),)
    except ValueError:
        record["hostname"] = address
    return Workload(name, namespace, **record | fields)
