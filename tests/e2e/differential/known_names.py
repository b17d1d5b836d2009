"""The rows of docs/compatibility.md about names, as rewrites like those of known.py."""

import dataclasses
import fnmatch
import re
from collections.abc import Callable, Sequence

from differential import plan
from differential.history import Record, only
from differential.plan import Query
from lab.model import Service, Workload

HIDDEN_NAME = "An entry that matches a name of the cluster"
WIDE_WILDCARD = "Another namespace's wildcard that covers a search domain"
OWN_ENTRY_FIRST = "Another namespace's entry for a host under the cluster's domain"
LETTER_CASE = "A host with capitals or a final dot"
HEADLESS = "Headless services"

ROWS = (HIDDEN_NAME, WIDE_WILDCARD, OWN_ENTRY_FIRST, LETTER_CASE, HEADLESS)

_DOMAIN = "cluster.local"


def rewrite(records: Sequence[Record], query: Query) -> tuple[list[Record], set[str]]:
    """The records that ztunnel should be given, and the rows that changed them."""
    rows = set()
    services = only(Service, records)
    lowered = {s.key: dataclasses.replace(s, hostname=s.host.lower()) for s in services}
    names = _candidates(query)
    matching = [s for s in lowered.values() if _counts(s, query) and _matches(s, names)]
    if any(s.host != s.host.lower() and lowered[s.key] in matching for s in services):
        rows.add(LETTER_CASE)

    def drop(row: str, unwanted: Callable[[Service], bool]) -> None:
        if dropped := [service for service in matching if unwanted(service)]:
            rows.add(row)
            matching[:] = [service for service in matching if service not in dropped]

    def foreign(service: Service) -> bool:
        return service.namespace != query.namespace

    known = {s.host for s in matching if s.namespace in _claimants(s.host, query)}
    known |= {name for name in plan.ZONE if name.endswith(_DOMAIN)}
    if name := next((candidate for candidate in names if candidate in known), None):
        drop(HIDDEN_NAME, lambda s: s.host != name or s.namespace not in _claimants(name, query))
    own_domain = f"x.{query.namespace}.svc.{_DOMAIN}"
    drop(WIDE_WILDCARD, lambda s: foreign(s) and _matches(s, [own_domain]))
    if not name and not all(map(foreign, matching)):
        drop(OWN_ENTRY_FIRST, lambda s: foreign(s) and s.host.endswith((_DOMAIN, ".local")))

    rest: list[Record] = [r for r in records if not isinstance(r, Service)]
    headless = {service.key for service in matching if not service.vips}
    for far in only(Workload, rest):
        if far.network != plan.NETWORK and headless & far.services.keys():
            rest.remove(far)
            rows.add(HEADLESS)
    return [*rest, *matching], rows


def _candidates(query: Query) -> list[str]:
    """What a resolver with the kubelet's search list would try, given the name or its stem."""
    domains = [f"{query.namespace}.svc.{_DOMAIN}", f"svc.{_DOMAIN}", _DOMAIN]
    stems = [query.name.removesuffix(f".{d}") for d in domains if query.name.endswith(f".{d}")]
    return [name for stem in (query.name, *stems) for name in _expansions(stem, domains)]


def _expansions(stem: str, domains: Sequence[str]) -> list[str]:
    labels = stem.count(".") + 1
    wanted = (labels <= 2, labels in (2, 3), labels in (3, 4) and stem.endswith(".svc"))
    return [
        stem,
        *(f"{stem}.{d}" for d, is_wanted in zip(domains, wanted, strict=True) if is_wanted),
    ]


def _claimants(host: str, query: Query) -> tuple[str, ...]:
    """The namespaces that may answer for a Service's name: its own, and the client's."""
    form = re.fullmatch(rf"[^.*]+\.([^.]+)\.svc\.{_DOMAIN}", host)
    return (form[1], query.namespace) if form else ()


def _counts(service: Service, query: Query) -> bool:
    visible = service.visibility == "PUBLIC" or service.namespace == query.namespace
    addressed = any("/" not in vip.address for vip in service.vips)
    return visible and (addressed or service.host.endswith(f".svc.{_DOMAIN}"))


def _matches(service: Service, names: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, service.host) for name in names)
