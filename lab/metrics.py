"""Reads the Prometheus text format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from lab.waiting import LabError

_LABEL = r'(\w+)="((?:[^"\\]|\\.)*)"'
_SAMPLE = re.compile(rf"(?P<name>[\w:]+)(?:\{{(?P<labels>(?:{_LABEL},?)*)\}})? (?P<value>\S+)")


@dataclass(frozen=True)
class Sample:
    name: str
    labels: Mapping[str, str]
    value: float


class Metrics:
    """One scrape. A line that is neither a comment nor a sample is an error."""

    def __init__(self, text: str) -> None:
        self.samples = [_parse(line) for line in text.splitlines() if line and line[0] != "#"]

    def select(self, name: str, /, **labels: str) -> list[Sample]:
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        return sum(sample.value for sample in self.select(name, **labels))


def _parse(line: str) -> Sample:
    if (match := _SAMPLE.fullmatch(line)) is None:
        raise LabError(f"malformed line of metrics: {line!r}")
    labels = {
        name: re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), value)
        for name, value in re.findall(_LABEL, match["labels"] or "")
    }
    return Sample(match["name"], labels, float(match["value"]))
