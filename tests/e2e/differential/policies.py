"""Seeded authorization policies, with every field that istiod can send."""

from collections.abc import Sequence
from random import Random
from typing import Any, Literal

from differential.plan import PORTS, SERVER, TENANTS
from lab.model import Authorization, Match

ROOT_NAMESPACE = "istio-system"
STRICT = Authorization(
    "istio_converted_static_strict",
    "DENY",
    [Match(not_principals=["*"])],
    ROOT_NAMESPACE,
    "WORKLOAD_SELECTOR",
)

_PREFIXES = ("0.0.0.0/0", "::/0", "::ffff:0:0/96", "10.244.0.0/16", "fd00:244::/32")
_VALUES: dict[str, Sequence[object]] = {
    "namespaces": ("alpha", "beta", "al*", "*ta", "*", "Alpha"),
    "principals": ("cluster.local/ns/alpha/sa/web", "cluster.local/ns/beta/*", "*/sa/job", "*"),
    "service_accounts": ("alpha/web", "beta/job", "beta/web", "gamma/web"),
    "source_ips": (*_PREFIXES, "10.244.1.1", "198.18.1.0/31", "2001:db8:1::1"),
    "destination_ips": (*_PREFIXES, *SERVER.addresses, "10.96.0.0/16"),
    "destination_ports": (*PORTS, 15008),
}


def _match(random: Random) -> Match:
    fields: dict[str, Any] = {}
    for name in random.sample(list(_VALUES), random.choice((0, 1, 1, 1, 1, 1, 2, 2))):
        for twin in random.choice(([name], [name], [f"not_{name}"], [name, f"not_{name}"])):
            fields[twin] = random.sample(_VALUES[name], random.randint(1, 2))
    return Match(**fields)


def policy(
    random: Random, name: str, action: Literal["ALLOW", "DENY"] | None = None
) -> Authorization:
    def few() -> range:
        return range(random.choice((0, 1, 1, 1, 1, 1, 2, 2)))

    rules = [[[_match(random) for _ in few()] for _ in few()] for _ in few()]
    namespace = random.choice((ROOT_NAMESPACE, SERVER.namespace, random.choice(TENANTS)))
    selects = random.random() < 0.3
    return Authorization(
        name,
        action or ("ALLOW" if random.random() < 0.6 else "DENY"),
        rules,
        namespace,
        "WORKLOAD_SELECTOR"
        if selects
        else "GLOBAL"
        if namespace == ROOT_NAMESPACE
        else "NAMESPACE",
        dry_run=random.random() < 0.1,
    )


def selects_server(candidate: Authorization) -> bool:
    reaches = candidate.namespace in (ROOT_NAMESPACE, SERVER.namespace)
    return reaches and candidate.scope == "WORKLOAD_SELECTOR"
