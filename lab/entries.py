"""Resources as the xDS server keeps them: serialised once, with their on-demand aliases."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lab import protos
from lab.model import Resource, Service, Workload

DISCOVERY_PACKAGE = "envoy.service.discovery.v3"


class Entry(NamedTuple):
    version: str
    wire: bytes  # A response that holds this resource and nothing else.
    aliases: Collection[str] = ()  # `network/ip` of each address.
    node: str = ""
    services: Collection[str] = ()


def entry_of(resource: Resource, *, with_aliases: bool = True) -> Entry:
    body = resource.encode()
    version = hashlib.sha256(body or b"").hexdigest()[:16]
    aliases = resource.aliases if with_aliases and isinstance(resource, Workload | Service) else []
    fields = {
        "name": resource.key,
        "version": version,
        "aliases": aliases,
        "resource": None if body is None else {"type_url": resource.type_url, "value": body},
    }
    wire = protos.encode(f"{DISCOVERY_PACKAGE}.DeltaDiscoveryResponse", resources=[fields])
    if isinstance(resource, Workload):
        return Entry(version, wire, aliases, resource.node, list(resource.services))
    return Entry(version, wire, aliases)


def names_in_demand(held: Mapping[str, Entry], demands: set[str], node_name: str) -> set[str]:
    """What was asked for by name or address, those services' endpoints, and the node's pods."""
    named = {
        name
        for name, entry in held.items()
        if name in demands or not demands.isdisjoint(entry.aliases)
    }
    return named | {
        name
        for name, entry in held.items()
        if not named.isdisjoint(entry.services) or (node_name and entry.node == node_name)
    }
