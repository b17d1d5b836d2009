"""Samples taken in rounds, and the statistics that are reported of them."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Sample = dict[str, float]  # One contender's figures in one round, by Measure.key.
Samples = dict[str, list[Sample]]  # By contender, a sample for each round.


@dataclass(frozen=True)
class Measure:
    key: str
    label: str  # With its unit.
    compared: bool = True  # Whether a ratio between contenders means anything.


@dataclass(frozen=True)
class Ratio:
    median: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Table:
    """The outcome of one row of the benchmark. Its first measure is the headline."""

    title: str
    measures: Sequence[Measure]
    samples: Samples
    higher_is_better: bool = True  # For the first measure.

    def median(self, contender: str, measure: Measure) -> float:
        return statistics.median(sample[measure.key] for sample in self.samples[contender])

    def ratio(self, contender: str, baseline: str, measure: Measure) -> Ratio | None:
        """Takes a ratio for each round: a machine's speed drifts less within one than over all."""
        if not measure.compared or contender == baseline:
            return None
        if not {contender, baseline} <= self.samples.keys():
            return None
        ours, theirs = ([s[measure.key] for s in self.samples[c]] for c in (contender, baseline))
        if min(theirs) <= 0:
            return None
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        return Ratio(statistics.median(ratios), min(ratios), max(ratios))


def interleave(turns: Mapping[str, Callable[[], Sample]], rounds: int) -> Samples:
    """Gives each contender a turn in each round, and the first turn to each in rotation."""
    names = list(turns)
    samples: Samples = {name: [] for name in names}
    for number in range(rounds):
        for place in range(len(names)):
            name = names[(number + place) % len(names)]
            samples[name].append(turns[name]())
    return samples
