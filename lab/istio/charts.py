"""What Istio's stock Helm charts render."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from lab.istio.kubernetes import Object
from lab.network import Host

SYSTEM_NAMESPACE = "istio-system"


class Chart:
    def __init__(self, host: Host, programs: Mapping[str, Path], name: str, *values: str) -> None:
        source = programs["charts"] / name
        settings = [f"--set={value}" for value in ("profile=ambient", *values)]
        rendered = host.run(
            [programs["helm"], "template", source, "-n", SYSTEM_NAMESPACE, *settings]
        )
        self._objects = list(filter(None, yaml.load_all(rendered.stdout, yaml.CSafeLoader)))

    def all(self, kind: str) -> list[Object]:
        return [each for each in self._objects if each["kind"] == kind]

    @property
    def pod_template(self) -> Object:
        return dict(self.all("DaemonSet")[0]["spec"]["template"])

    @property
    def container(self) -> Object:
        return dict(self.pod_template["spec"]["containers"][0])

    def environment(self, fields: Mapping[str, str]) -> dict[str, str]:
        """The DaemonSet's variables. `fields` holds what the kubelet would look up, by path."""
        found: dict[str, str] = {}
        if "envFrom" in self.container:
            found |= self.all("ConfigMap")[0]["data"]
        for variable in self.container["env"]:
            if "value" in variable:
                found[variable["name"]] = variable["value"]
            else:
                (reference,) = variable["valueFrom"].values()
                found[variable["name"]] = fields[
                    reference.get("fieldPath") or reference["resource"]
                ]
        return found

    def confinement(self) -> list[str]:
        """A command that runs its arguments with only the DaemonSet's capabilities."""
        kept = self.container["securityContext"]["capabilities"]["add"]
        return ["setpriv", "--bounding-set=-all" + "".join(f",+{name.lower()}" for name in kept)]
