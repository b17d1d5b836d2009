"""What a package could leave changed on a machine."""

from collections import Counter

from lab.machines.machine import Machine

# These settings count connections or are random.
_VOLATILE_SETTINGS = "nf_conntrack_count|tcp_fastopen_key|stable_secret"
# These folders are the records of apt and dpkg, and the operator's own files.
_RECORDS = ("/var/lib/apt", "/var/lib/dpkg", "/etc/culvert")
_FILES = f"find /etc /opt /usr /var/lib \\( -path {' -o -path '.join(_RECORDS)} \\) -prune -o"

NETWORK = {
    "rules": "nft --stateless list ruleset",
    "routing rules": "ip -4 rule; ip -6 rule",
    "routes": "ip route show table all",
    "traffic control": "tc qdisc; for dev in lo eth0; do tc filter show dev $dev egress; done",
    "links": "ip -brief address | sed 's/@if[0-9]*//' | tr -s ' '",
    "settings": f"sysctl --all --pattern '^net' | grep -Ev '{_VOLATILE_SETTINGS}'",
    "listeners": "ss --no-header --listening --numeric --tcp --udp | awk '{print $1, $5}'",
}
EVERYTHING = NETWORK | {
    "files": f"{_FILES} -printf '%p %M %u:%g %l\\n'",
    "other files": "find /run /var/cache /var/log -path '*culvert*'",
    "contents": "find /etc -path /etc/culvert -prune -o -type f -exec sha256sum {} +",
    "users": "getent passwd; getent group",
    "units": "systemctl list-units --all --plain --no-legend '*culvert*'; systemctl --failed -q",
    "packages": "dpkg-query --show --showformat='${Package} ${db:Status-Status}\\n'",
}

State = dict[str, Counter[str]]


def state_of(machine: Machine, parts: dict[str, str]) -> State:
    return {part: Counter(machine.run(how).stdout.splitlines()) for part, how in parts.items()}


def differences(before: State, after: State) -> list[str]:
    """In the parts that `after` has."""
    return [
        f"{part}: {sign} {line}"
        for part in after
        for sign, lines in (("-", before[part] - after[part]), ("+", after[part] - before[part]))
        for line in lines
    ]
