"""A real SPIRE server and agent, given by path."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from lab.cluster import Lab
from lab.istio.daemon import Daemon
from lab.network import Command

_TRUST_DOMAIN = "cluster.local"
_AGENT = f"spiffe://{_TRUST_DOMAIN}/node"
_DELEGATE = f"spiffe://{_TRUST_DOMAIN}/delegate"
_PORT = 8081


def _plugin(name: str, **data: object) -> list[object]:
    return [{name: {"plugin_data": data}}]


class Spire:
    """Both run on a host of their own. Every process of this user may ask on behalf of pods."""

    def __init__(self, lab: Lab, programs: Mapping[str, Path], svid_seconds: int) -> None:
        self._host = lab.host("spire")
        self._programs = programs
        self._directory = lab.directory / "spire"
        self._directory.mkdir()
        self._svid_seconds = svid_seconds
        self._server_socket = self._directory / "server.sock"
        # SPIRE insists on separate directories.
        self.workload_socket = self._directory / "public/api.sock"
        self.admin_socket = self._directory / "private/admin.sock"
        self.own_selector = f"unix:uid:{os.geteuid()}"

        self.server = self._start_server()
        self.register(_DELEGATE, self.own_selector)
        self.agent = self._start_agent()

    def register(self, identity: str, *selectors: str) -> None:
        options = [word for selector in selectors for word in ("-selector", selector)]
        self._ask("entry", "create", "-parentID", _AGENT, "-spiffeID", identity, *options)

    def _ask(self, *words: str) -> str:
        program = self._programs["spire-server"]
        return self._host.run([program, *words, "-socketPath", self._server_socket]).stdout

    def _start(
        self, role: str, settings: Mapping[str, object], plugins: Mapping[str, object]
    ) -> Daemon:
        directory, config = self._directory / role, self._directory / f"{role}.json"
        common = {"trust_domain": _TRUST_DOMAIN, "data_dir": str(directory)}
        config.write_text(json.dumps({role: {**common, **settings}, "plugins": plugins}))
        command: Command = [self._programs[f"spire-{role}"], "run", "-config", str(config)]
        return Daemon(self._host, directory, command)

    def _start_server(self) -> Daemon:
        settings = {
            "bind_address": "127.0.0.1",
            "bind_port": _PORT,
            "socket_path": str(self._server_socket),
            "default_x509_svid_ttl": f"{self._svid_seconds}s",
            "agent_ttl": "1h",
            "experimental": {"cache_reload_interval": "1s"},
        }
        plugins = {
            "DataStore": _plugin("sql", database_type="sqlite3", connection_string="data.sqlite3"),
            "KeyManager": _plugin("memory"),
            "NodeAttestor": _plugin("join_token"),
        }
        server = self._start("server", settings, plugins)
        server.wait_for(self._server_socket.exists, "the server's socket")
        return server

    def _start_agent(self) -> Daemon:
        roots = self._directory / "roots.pem"
        roots.write_text(self._ask("bundle", "show"))
        settings = {
            "server_address": "127.0.0.1",
            "server_port": _PORT,
            "trust_bundle_path": str(roots),
            "join_token": self._ask("token", "generate", "-spiffeID", _AGENT).split()[1],
            "socket_path": str(self.workload_socket),
            "admin_socket_path": str(self.admin_socket),
            "authorized_delegates": [_DELEGATE],
            "experimental": {"sync_interval": "1s"},
        }
        plugins = {
            "KeyManager": _plugin("disk", directory=str(self._directory / "agent")),
            "NodeAttestor": _plugin("join_token"),
            "WorkloadAttestor": _plugin("unix"),
        }
        agent = self._start("agent", settings, plugins)
        agent.wait_for(self.admin_socket.exists, "the agent's socket")
        return agent
