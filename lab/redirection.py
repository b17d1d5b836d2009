"""The rules and routes with which Istio's CNI sends a pod's traffic through the proxy."""

from collections.abc import Sequence

from lab.apps import Address
from lab.network import Host

PROXY_MARK = 1337
OUTBOUND_PORT = 15001
PLAINTEXT_PORT = 15006
HBONE_PORT = 15008
DNS_PORT = 15053

# The sources of the kubelet's health probes, which skip the proxy.
PROBE_IPV4 = "169.254.7.127"
PROBE_IPV6 = "fd16:9254:7127:1337:ffff:ffff:ffff:ffff"

_FROM_PROXY = f"meta mark & 0xfff == {PROXY_MARK}"
_NOT_FROM_PROXY = f"meta mark & 0xfff != {PROXY_MARK}"
_TCP = "meta l4proto tcp"


def _unless_to_localhost(rule: str) -> list[str]:
    return [f"ip daddr != 127.0.0.1 {rule}", f"ip6 daddr != ::1 {rule}"]


def _chains(dns_capture: bool, exempt: Sequence[Address]) -> dict[str, list[str]]:
    to_dns = f"dport 53 {_NOT_FROM_PROXY} redirect to :{DNS_PORT}"
    dns_redirects = [f'oifname != "lo" udp {to_dns}', *_unless_to_localhost(f"tcp {to_dns}")]
    # The proxy's own queries get a conntrack zone apart, or they could clash with the pod's.
    dns_zones = {
        "filter hook output priority -300": [f"udp dport 53 {_FROM_PROXY} ct zone set 1"],
        "filter hook prerouting priority -300": [f"udp sport 53 {_NOT_FROM_PROXY} ct zone set 1"],
    }
    return {
        **(dns_zones if dns_capture else {}),
        # These two mark the application's replies to a proxy socket that has the client's address.
        "filter hook prerouting priority -150": [
            f"{_FROM_PROXY} ct mark set ct mark & 0xfffff000 ^ 0x111"
        ],
        "route hook output priority -150": ["ct mark & 0xfff == 0x111 meta mark set ct mark"],
        "nat hook prerouting priority -100": [
            f"ip saddr {PROBE_IPV4} {_TCP} accept",
            f"ip6 saddr {PROBE_IPV6} {_TCP} accept",
            *_unless_to_localhost(
                f"tcp dport != {HBONE_PORT} {_NOT_FROM_PROXY} redirect to :{PLAINTEXT_PORT}"
            ),
        ],
        "nat hook output priority -100": [
            f"ip daddr {PROBE_IPV4} {_TCP} accept",
            f"ip6 daddr {PROBE_IPV6} {_TCP} accept",
            *(
                f"{'ip6' if ':' in ip else 'ip'} daddr {ip} tcp dport {port} accept"
                for ip, port in exempt
            ),
            *(dns_redirects if dns_capture else []),
            f"{_TCP} meta mark & 0xfff == 0x111 accept",
            *_unless_to_localhost('oifname "lo" accept'),
            *_unless_to_localhost(f"{_TCP} {_NOT_FROM_PROXY} redirect to :{OUTBOUND_PORT}"),
        ],
    }


def install(host: Host, *, dns_capture: bool = True, exempt: Sequence[Address] = ()) -> None:
    """Redirects all of the host's TCP, except that to the `exempt` addresses."""
    lines = ["table inet ambient {"]
    for number, (hook, rules) in enumerate(_chains(dns_capture, exempt).items()):
        lines += [f"chain c{number} {{", f"type {hook};", *rules, "}"]
    host.namespace.nft("\n".join([*lines, "}"]))
    _route_replies(host, "add")


def uninstall(host: Host) -> None:
    host.namespace.nft("delete table inet ambient")
    _route_replies(host, "del")


def _route_replies(host: Host, verb: str) -> None:
    for ipv6 in {":" in address for address in host.addresses}:
        host.namespace.ip(
            f"rule {verb} priority 32764 fwmark 0x111/0xfff lookup 100",
            f"route {verb} local default dev lo table 100",
            ipv6=ipv6,
        )
