"""What the scenarios of certificates share."""

from pathlib import Path

import yaml
from common import preloading
from traffic import FRESH_TUNNELS

from lab import Lab, Pod, Proxy
from lab.pki import Credentials
from lab.proxy import Environment
from lab.volume import Volume

EXPIRY = "culvert_certificate_expiry_timestamp_seconds"
ISSUED = "culvert_certificates_issued_total"
FAILURES = "culvert_certificate_failures_total"


def expiry(proxy: Proxy, pod: Pod) -> float:
    return proxy.wait_metric(EXPIRY, 1, identity=pod.identity).total(EXPIRY, identity=pod.identity)


def files_of(credentials: Credentials) -> dict[str, str]:
    return {"chain": "".join(credentials.chain), "key": credentials.key, "roots": credentials.roots}


def standalone(
    lab: Lab, machine: Pod, volume: Volume, *known: Pod, env: Environment | None = None
) -> Proxy:
    """A dedicated proxy that is configured by files alone."""
    return lab.dedicated_proxy(machine, {**standalone_settings(volume, *known), **(env or {})})


def standalone_settings(volume: Volume, *known: Pod) -> dict[str, str]:
    workloads = [
        {
            "uid": pod.name,
            "name": pod.name,
            "namespace": "default",
            "serviceAccount": pod.name,
            "protocol": "HBONE",
            "workloadIps": list(pod.addresses),
            "services": {},
        }
        for pod in known
    ]
    paths = {f"CULVERT_CERT_{n.upper()}_PATH": volume.path(n) for n in ("chain", "key", "roots")}
    local = {"XDS_ADDRESS": "", "LOCAL_XDS": yaml.safe_dump({"workloads": workloads})}
    return {"CULVERT_CERT_SOURCE": "files", **paths, **local, **FRESH_TUNNELS}


def lagging_clock(lab: Lab) -> tuple[dict[str, str], Path]:
    """Settings that put a proxy's wall clock 100 s behind, until the file is removed."""
    lag = lab.directory / "clock-lags"
    lag.touch()
    return preloading(lab, "lagging_clock"), lag
