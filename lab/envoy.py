"""Stock Envoy as a waypoint for pod addresses.

It rejects what istiod would send it, which needs Istio's own extensions, so its configuration is
static. A CONNECT ends in an internal listener, which tunnels on to the address in the authority.
"""

import contextlib
import http.client
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lab.cluster import Lab
from lab.model import Gateway
from lab.pki import Credentials
from lab.redirection import HBONE_PORT
from lab.waiting import LabError, wait_until

MAX_STREAMS = 100  # On one tunnel, as Istio sets it.

_ADMIN = ("127.0.0.1", 9901)

_Config = dict[str, Any]


class EnvoyWaypoint:
    """A pod that runs Envoy, ready for traffic. Give `gateway` to a pod as its `waypoint`.

    Destinations see `pod` as their client. The lab ends the process.
    """

    def __init__(
        self,
        lab: Lab,
        program: Path,
        *,
        cpus: Collection[int] = (),
        stream_window: int = 0,
        roots: str | None = None,
    ) -> None:
        self.pod = lab.pod("waypoint")
        self.gateway = Gateway(self.pod.ipv4)
        directory = lab.directory / f"envoy-{self.pod.link}"
        directory.mkdir()
        bootstrap = directory / "bootstrap.json"
        http2: _Config = {"allow_connect": True}
        if stream_window:
            http2["initial_stream_window_size"] = stream_window
        self._secret = directory / "secret.json"
        self._write_secret(lab.authority.issue(self.pod.identity))
        tls = _mutual_tls(self._secret, roots or lab.authority.root)
        bootstrap.write_text(json.dumps(_bootstrap(tls, http2)))
        self._log = directory / "log"
        options = ["--disable-hot-restart", "--concurrency", "1", "--log-level", "warning"]
        with self._log.open("w") as log:
            self.process = self.pod.spawn(
                [program, "--config-path", bootstrap, *options], cpus=cpus, stdout=log, stderr=log
            )
        wait_until(self._ready, "Envoy's workers")

    def present(self, credentials: Credentials) -> None:
        """Makes Envoy use this certificate in every handshake from now on."""
        counter = "sds.own.update_success"
        before = self.stats()[counter]
        self._write_secret(credentials)
        wait_until(lambda: self.stats()[counter] > before, "Envoy's new certificate")

    def stats(self) -> dict[str, int]:
        """Its counters and gauges. Those of a cluster appear once the cluster has been used."""
        with contextlib.closing(http.client.HTTPConnection(*_ADMIN)) as admin:
            admin.sock = self.pod.connect(_ADMIN)
            admin.request("GET", "/stats?format=json")
            entries = json.load(admin.getresponse())["stats"]
        return {entry["name"]: entry["value"] for entry in entries if "value" in entry}

    def peer_errors(self, *further: str) -> list[str]:
        """The counters of errors that Envoy blames on a peer."""
        endings = ("flood", "rx_messaging_error", "protocol_error", *further)
        return [name for name, value in self.stats().items() if value and name.endswith(endings)]

    def _write_secret(self, credentials: Credentials) -> None:
        secret = _typed(
            "transport_sockets.tls.v3.Secret",
            name="own",
            tls_certificate={
                "certificate_chain": {"inline_string": "".join(credentials.chain)},
                "private_key": {"inline_string": credentials.key},
            },
        )
        # Envoy watches only for a rename.
        draft = self._secret.with_suffix(".new")
        draft.write_text(json.dumps({"resources": [secret]}))
        draft.replace(self._secret)

    def _ready(self) -> bool:
        if self.process.poll() is not None:
            raise LabError(f"Envoy exited:\n{self._log.read_text()}")
        try:
            return self.stats().get("listener_manager.workers_started") == 1
        except ConnectionError:
            return False


def _typed(message: str, /, **fields: object) -> _Config:
    return {"@type": f"type.googleapis.com/envoy.extensions.{message}", **fields}


def _extension(message: str, /, **fields: object) -> _Config:
    """Envoy finds an extension by the type of its configuration; the name is only a label."""
    return {"name": message, "typed_config": _typed(message, **fields)}


def _address(ip: str, port: int, **fields: object) -> _Config:
    return {"socket_address": {"address": ip, "port_value": port, **fields}}


def _bootstrap(tls: _Config, http2: _Config) -> _Config:
    return {
        "node": {"id": "waypoint", "cluster": "lab"},
        "admin": {"address": _address(*_ADMIN)},
        "bootstrap_extensions": [_extension("bootstrap.internal_listener.v3.InternalListener")],
        "static_resources": {
            "listeners": [_hbone_listener(tls, http2), _internal_listener()],
            "clusters": [_internal_cluster(), _pods_cluster(tls, http2)],
        },
    }


def _mutual_tls(secret: Path, roots: str) -> _Config:
    return {
        # Left alone, Envoy as a client stops at 1.2.
        "tls_params": {f"tls_{end}_protocol_version": "TLSv1_3" for end in ("minimum", "maximum")},
        "alpn_protocols": ["h2"],
        "tls_certificate_sds_secret_configs": [
            {"name": "own", "sds_config": {"path_config_source": {"path": str(secret)}}}
        ],
        "validation_context": {
            "trusted_ca": {"inline_string": roots},
            "match_typed_subject_alt_names": [
                {"san_type": "URI", "matcher": {"prefix": "spiffe://cluster.local/"}}
            ],
        },
    }


def _hbone_listener(tls: _Config, http2: _Config) -> _Config:
    transport = _extension(
        "transport_sockets.tls.v3.DownstreamTlsContext",
        common_tls_context=tls,
        require_client_certificate=True,
    )
    return {
        "name": "hbone",
        "address": _address("::", HBONE_PORT, ipv4_compat=True),
        "filter_chains": [{"transport_socket": transport, "filters": [_connection_manager(http2)]}],
    }


def _connection_manager(http2: _Config) -> _Config:
    route = {
        "match": {"connect_matcher": {}},
        "route": {
            "cluster": "internal",
            "timeout": "0s",  # Any other would start to run when the client half-closes.
            "upgrade_configs": [{"upgrade_type": "CONNECT", "connect_config": {}}],
        },
    }
    authority_as_destination = {
        "object_key": "envoy.filters.listener.original_dst.local_ip",
        "format_string": {"text_format_source": {"inline_string": "%REQ(:AUTHORITY)%"}},
        "shared_with_upstream": "ONCE",
    }
    return _extension(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="hbone",
        stream_idle_timeout="0s",
        http2_protocol_options={**http2, "max_concurrent_streams": MAX_STREAMS},
        upgrade_configs=[{"upgrade_type": "CONNECT"}],
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        http_filters=[
            _extension(
                "filters.http.set_filter_state.v3.Config",
                on_request_headers=[authority_as_destination],
            ),
            _extension("filters.http.router.v3.Router"),
        ],
    )


def _internal_cluster() -> _Config:
    endpoint = {"address": {"envoy_internal_address": {"server_listener_name": "internal"}}}
    return {
        "name": "internal",
        "load_assignment": {
            "cluster_name": "internal",
            "endpoints": [{"lb_endpoints": [{"endpoint": endpoint}]}],
        },
        "transport_socket": _extension(
            "transport_sockets.internal_upstream.v3.InternalUpstreamTransport",
            transport_socket=_extension("transport_sockets.raw_buffer.v3.RawBuffer"),
        ),
    }


def _internal_listener() -> _Config:
    tunneller = _extension(
        "filters.network.tcp_proxy.v3.TcpProxy",
        stat_prefix="onward",
        cluster="pods",
        tunneling_config={"hostname": "%DOWNSTREAM_LOCAL_ADDRESS%"},
    )
    return {
        "name": "internal",
        "internal_listener": {},
        "listener_filters": [_extension("filters.listener.original_dst.v3.OriginalDst")],
        "filter_chains": [{"filters": [tunneller]}],
    }


def _pods_cluster(tls: _Config, http2: _Config) -> _Config:
    options = "upstreams.http.v3.HttpProtocolOptions"
    protocol = {"http2_protocol_options": http2}
    return {
        "name": "pods",
        "type": "ORIGINAL_DST",
        "lb_policy": "CLUSTER_PROVIDED",
        "connect_timeout": "10s",
        "original_dst_lb_config": {"upstream_port_override": HBONE_PORT},
        "typed_extension_protocol_options": {
            f"envoy.extensions.{options}": _typed(options, explicit_http_config=protocol)
        },
        "transport_socket": _extension(
            "transport_sockets.tls.v3.UpstreamTlsContext", common_tls_context=tls
        ),
    }
