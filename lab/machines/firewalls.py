"""The firewalls that Debian's machines have, each closed but for SSH and the ports named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Firewall:
    unit: str
    set_up: Callable[[Sequence[int]], str]  # Gives a script that leaves these ports open.
    reload: str
    reloads_without_a_gap: bool = True


def _firewalld(ports: Sequence[int]) -> str:
    return f"""
        firewall-offline-cmd {" ".join(f"--add-port={port}/tcp" for port in ports)}
        mkdir /etc/systemd/system/firewalld.service.d
        # It takes its name on the bus before its rules are in place.
        printf '[Service]\\nExecStartPost=firewall-cmd --state\\n' \\
          >/etc/systemd/system/firewalld.service.d/wait.conf
        systemctl unmask firewalld
        systemctl start firewalld
    """


def _ufw(ports: Sequence[int]) -> str:
    return f"""
        ufw allow {",".join(map(str, [22, *ports]))}/tcp
        ufw logging off
        ufw --force enable
        # ufw makes this the default, which would reach eth0 only at the next boot.
        sysctl --quiet net.ipv4.conf.eth0.accept_redirects=0
    """


def _nftables(ports: Sequence[int]) -> str:
    return f"""
        echo 'flush ruleset
        table inet filter {{
          chain input {{
            type filter hook input priority filter; policy drop
            ct state invalid drop
            ct state established,related accept
            iif lo accept
            meta l4proto ipv6-icmp accept
            tcp dport {{ {", ".join(map(str, [22, *ports]))} }} accept
          }}
        }}' >/etc/nftables.conf
        systemctl enable --now nftables
    """


FIREWALLS = {
    "firewalld": Firewall("firewalld", _firewalld, "firewall-cmd --reload"),
    "ufw": Firewall("ufw", _ufw, "ufw reload", reloads_without_a_gap=False),
    "nftables": Firewall("nftables", _nftables, "systemctl reload nftables"),
}
