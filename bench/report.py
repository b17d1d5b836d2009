"""Results as Markdown, which also reads well in a terminal, and as JSON."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from bench.plan import PEER, RELAYS
from bench.results import Measure, Ratio, Table


@dataclass
class Report:
    machine: Mapping[str, str]
    baseline: str  # The contender that ratios are taken against.
    tables: dict[str, Table] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)  # The reason, by row.

    @classmethod
    def start(cls, machine: Mapping[str, str], with_peer: bool) -> Self:
        return cls(machine, PEER if with_peer else RELAYS)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1, ensure_ascii=False) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        for name, table in fields["tables"].items():
            table["measures"] = [Measure(**measure) for measure in table["measures"]]
            fields["tables"][name] = Table(**table)
        return cls(**fields)

    def headlines(self, table: Table) -> dict[str, Ratio]:
        """The ratio of the first measure, for each contender that has one."""
        ratios = {c: table.ratio(c, self.baseline, table.measures[0]) for c in table.samples}
        return {contender: ratio for contender, ratio in ratios.items() if ratio}

    def detail(self, table: Table) -> str:
        def cell(contender: str, measure: Measure) -> str:
            ratio = table.ratio(contender, self.baseline, measure)
            value = _number(table.median(contender, measure))
            return f"{value}; {_ratio(ratio)}" if ratio else value

        rows = [[name, *(cell(name, m) for m in table.measures)] for name in table.samples]
        header = ["", *(measure.label for measure in table.measures)]
        return f"### {table.title}\n\n{_markdown(header, rows)}"

    def summary(self) -> str:
        compared = [(t, ratios) for t in self.tables.values() if (ratios := self.headlines(t))]
        names = list(dict.fromkeys(name for _, ratios in compared for name in ratios))
        rows = [
            [
                table.title,
                table.measures[0].label + ("" if table.higher_is_better else " (less is better)"),
                _number(table.median(self.baseline, table.measures[0])),
                *(_ratio(ratios[name]) if name in ratios else "" for name in names),
            ]
            for table, ratios in compared
        ]
        header = ["Work", "Measure", self.baseline, *names]
        parts = [f"### Against {self.baseline}", _markdown(header, rows)] if rows else []
        parts += ["### Machine", _markdown(["", ""], [list(f) for f in self.machine.items()])]
        parts += [f"Not run: {name}: {reason}" for name, reason in self.not_run.items()]
        return "\n\n".join(parts)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(ratio: Ratio) -> str:
    return f"{ratio.median:.2f}x ({ratio.lowest:.2f} to {ratio.highest:.2f})"


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
