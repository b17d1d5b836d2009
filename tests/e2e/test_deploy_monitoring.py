"""The metrics, the dashboard and the alerts, checked by Prometheus itself."""

import functools
import json
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
import yaml
from common import ECHO_PORT, Mesh, is_refused

from lab.istio.daemon import Daemon
from lab.model import Authorization, Match
from lab.proxy import METRICS_PORT

pytestmark = pytest.mark.needs("prometheus", "promtool")

_MONITORING = Path(__file__).resolve().parents[2] / "deploy/monitoring"
_PROMETHEUS_PORT = 9090


def _promtool(peers: dict[str, Path], *arguments: str | Path, given: str = "") -> None:
    command = [peers["promtool"], *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def _allow_and_deny(mesh: Mesh) -> None:
    """One connection that works and one that a policy denies."""
    assert mesh.works()
    assert is_refused(mesh.client, mesh.server.at(ECHO_PORT + 1), mesh.echo)


@pytest.fixture
def busy_mesh(mesh: Mesh) -> Mesh:
    mesh.lab.xds.apply(Authorization("closed", "DENY", [Match(destination_ports=[ECHO_PORT + 1])]))
    _allow_and_deny(mesh)
    return mesh


def test_the_alerts_pass_their_unit_tests_and_each_has_one(peers: dict[str, Path]) -> None:
    _promtool(peers, "check", "rules", _MONITORING / "alerts.yaml")
    _promtool(peers, "test", "rules", _MONITORING / "alerts_test.yaml")
    alerts = set(re.findall(r"alert: (\w+)", (_MONITORING / "alerts.yaml").read_text()))
    tested = set(re.findall(r"alertname: (\w+)", (_MONITORING / "alerts_test.yaml").read_text()))
    assert alerts == tested


def test_promtool_accepts_the_metrics(busy_mesh: Mesh, peers: dict[str, Path]) -> None:
    for node in (busy_mesh.a, busy_mesh.b):
        page = node.proxy.http(METRICS_PORT, "/metrics")[1]
        # promtool frowns on gauges named *_count, but Istio's dashboard queries these two by name.
        _promtool(
            peers,
            "check",
            "metrics",
            given=re.sub(r"(active|pending)_proxy_count", r"\1_proxies", page),
        )


def test_prometheus_scrapes_the_proxies_and_every_dashboard_query_has_data(
    busy_mesh: Mesh, peers: dict[str, Path]
) -> None:
    lab = busy_mesh.lab
    targets = [f"{proxy.host.ipv4}:{METRICS_PORT}" for proxy in lab.proxies]
    config = lab.directory / "prometheus.yaml"
    job = {"job_name": "culvert", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    config.write_text(yaml.safe_dump({"scrape_configs": [job]}))
    command = [str(peers["prometheus"]), f"--config.file={config}", "--storage.tsdb.path=data"]
    prometheus = Daemon(lab.outer, lab.directory / "prometheus", command)
    prometheus.wait_ready(_PROMETHEUS_PORT, "/-/ready")

    def values(query: str) -> list[str]:
        status, body = lab.outer.http(
            _PROMETHEUS_PORT, f"/api/v1/query?{urlencode({'query': query})}"
        )
        assert status == 200, body
        return [series["value"][1] for series in json.loads(body)["data"]["result"]]

    def has_data(query: str) -> bool:
        _allow_and_deny(busy_mesh)  # A quantile of no new samples is not a number.
        return any(value != "NaN" for value in values(query))

    prometheus.wait_for(lambda: values("up") == ["1", "1"], "both proxies to be scraped")
    for query in _dashboard_queries("|".join(targets)):
        prometheus.wait_for(functools.partial(has_data, query), f"data for {query}")

    # The rest exist only while a policy is missing, with a local file or a CRL, or on a machine.
    alerts = (_MONITORING / "alerts.yaml").read_text()
    watched = set(re.findall(r"\b(?:culvert|istio|process|workload)_\w+", alerts))
    absent = {name for name in watched if not values(name)}
    assert absent <= {
        "culvert_missing_policies",
        "culvert_crl_valid",
        "culvert_local_config_valid",
        "culvert_redirection_in_place",
    }


def _dashboard_queries(instances: str) -> list[str]:
    panels: list[dict[str, Any]] = json.loads((_MONITORING / "dashboard.json").read_text())[
        "panels"
    ]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert queries
    return [q.replace("$instance", instances).replace("$__rate_interval", "1m") for q in queries]
