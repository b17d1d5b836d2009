"""Finds where two proxies differ on a mesh, and shrinks the mesh to what it takes to show that."""

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from differential import known
from differential.history import Event, describe, only
from differential.plan import Probe
from differential.world import World
from lab.model import Service

Observer = Callable[[], str]
Outcomes = tuple[set[str], set[str]]

# An endpoint is drawn at random. The least likely has one chance in ten, so a proxy that can reach
# it misses it in MOST_DRAWS once in a billion times.
FEW_DRAWS, MOST_DRAWS = 8, 200


def draw(first: Observer, second: Observer, most: int = MOST_DRAWS) -> Outcomes:
    """The outcomes of each: drawn until both have shown the same ones, or `most` times."""
    seen: Outcomes = set(), set()
    for count in range(most):
        seen[0].add(first())
        seen[1].add(second())
        if count > 0 and seen[0] == seen[1]:
            break
    return seen


@dataclass(frozen=True)
class Difference:
    history: Sequence[Event]
    probe: Probe
    ours: set[str]
    theirs: set[str]
    rows: set[str]  # Those that should have explained it. `theirs` is from the rewritten mesh.

    def __str__(self) -> str:
        given = f", given the mesh as rewritten for {sorted(self.rows)}" if self.rows else ""
        return "\n  ".join(
            [
                str(self.probe),
                f"culvert: {sorted(self.ours)}",
                f"ztunnel{given}: {sorted(self.theirs)}",
                *map(describe, self.history),
            ]
        )


class Comparison:
    def __init__(self, ours: World, theirs: World) -> None:
        self._ours, self._theirs = ours, theirs
        self.probes = 0
        self.explained: collections.Counter[str] = collections.Counter()  # Probes, by row.

    def first_difference(
        self, history: Sequence[Event], probes: Sequence[Probe]
    ) -> Difference | None:
        """The first that no known row explains."""
        for world in (self._ours, self._theirs):
            world.populate(history)
            world.load(history)
        self.probes += len(probes)
        suspects = []
        for probe in probes:
            ours, theirs = self._draw(probe, probe, FEW_DRAWS)
            if ours != theirs:
                suspects.append((probe, known.rewrite(history, probe)))
        # Those with no rewrite come first, while ztunnel still has the original.
        for probe, rewrite in sorted(suspects, key=lambda suspect: bool(suspect[1].rows)):
            if rewrite.rows:
                # ztunnel fixes a service's endpoints as it arrives, so those must be there already.
                self._theirs.load(r for r in rewrite.records if not isinstance(r, Service))
                self._theirs.send(only(Service, rewrite.records))
            ours, theirs = self._draw(probe, rewrite.probe, MOST_DRAWS)
            if ours != theirs:
                return Difference(history, probe, ours, theirs, rewrite.rows)
            self.explained.update(rewrite.rows)
        return None

    def shrunk(self, difference: Difference) -> Difference:
        """Leaves out runs of events, ever shorter ones, for as long as a difference remains."""
        run = len(difference.history)
        while run := run // 2:
            for start in reversed(range(0, len(difference.history), run)):
                shorter = [*difference.history[:start], *difference.history[start + run :]]
                difference = self.first_difference(shorter, [difference.probe]) or difference
        return difference

    def _draw(self, ours: Probe, theirs: Probe, most: int) -> Outcomes:
        return draw(
            functools.partial(self._ours.observe, ours),
            functools.partial(self._theirs.observe, theirs),
            most,
        )
