"""A very large mesh, for `lab.xds.load`. Its workloads exist only as records.

Serialising a million messages through protobuf takes a minute in Python. So one is serialised, and
the rest are copies with other digits: every number has a fixed width, and no length changes.
"""

import ipaddress
import re

from lab.entries import Entry, entry_of
from lab.model import Locality, Service, Workload

PORTS = {80: 8080}

_PODS_IPV4 = int(ipaddress.IPv4Address("100.64.0.0"))
_SERVICES_IPV4 = int(ipaddress.IPv4Address("172.16.0.0"))
_PODS_PER_NODE = 100
_SERVICES_PER_NAMESPACE = 10

# Numbers that no real member has, which mark the places to fill in.
_MODEL_WORKLOAD, _MODEL_SERVICE = 3_987_654, 876_543


def service(number: int) -> Service:
    return Service(
        f"app-{number:06}",
        namespace=f"team-{number // _SERVICES_PER_NAMESPACE:05}",
        addresses=[str(ipaddress.IPv4Address(_SERVICES_IPV4 + number))],
        ports=PORTS,
    )


def workload(number: int, service_number: int) -> Workload:
    """A pod of a Deployment, with the fields that istiod fills in."""
    owner = service(service_number)
    return Workload(
        f"{owner.name}-{number:07}",
        namespace=owner.namespace,
        addresses=[str(ipaddress.IPv4Address(_PODS_IPV4 + number))],
        service_account=owner.name,
        node=f"node-{number // _PODS_PER_NODE:05}",
        canonical_name=owner.name,
        canonical_revision="v1",
        workload_name=owner.name,
        cluster_id="Kubernetes",
        locality=Locality("region", "zone"),
    ).joining(owner)


def generate(workloads: int, services: int, *, in_first: int = 0) -> dict[str, Entry]:
    """`service(0)` has the first `in_first` workloads, and all services share the rest in turn."""
    entries = {(each := service(n)).key: entry_of(each) for n in range(services)}
    model = workload(_MODEL_WORKLOAD, _MODEL_SERVICE)
    version, wire, *_ = entry_of(model, with_aliases=False)
    wire_format, key_format = _format_of(wire), _format_of(model.key.encode())
    for number in range(workloads):
        values = _values(number, 0 if number < in_first else number % services)
        entries[(key_format % values).decode()] = Entry(version, wire_format % values)
    return entries


def _values(number: int, service_number: int) -> dict[bytes, bytes]:
    return {
        b"workload": b"%07d" % number,
        b"service": b"app-%06d" % service_number,
        b"namespace": b"team-%05d" % (service_number // _SERVICES_PER_NAMESPACE),
        b"node": b"node-%05d" % (number // _PODS_PER_NODE),
        b"address": (_PODS_IPV4 + number).to_bytes(4),
    }


def _format_of(model: bytes) -> bytes:
    places = {v: b"%%(%b)b" % k for k, v in _values(_MODEL_WORKLOAD, _MODEL_SERVICE).items()}
    places[b"%"] = b"%%"
    return re.sub(b"|".join(map(re.escape, places)), lambda found: places[found[0]], model)
