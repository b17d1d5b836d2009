"""culvert against ztunnel, on generated meshes."""

from pathlib import Path

import pytest
from differential import known
from differential.comparison import Comparison
from differential.generator import Generator
from differential.world import world_of

COMPATIBILITY = Path(__file__).parents[2] / "docs" / "compatibility.md"


@pytest.mark.one_engine
def test_each_known_difference_is_a_row_of_the_manual() -> None:
    lines = COMPATIBILITY.read_text().splitlines()
    topics = {line.split("|")[1].strip() for line in lines if line.startswith("|")}
    assert set(known.ROWS) - topics == set()


@pytest.mark.needs("ztunnel")
def test_generated_meshes_show_no_difference_that_the_manual_lacks(
    pytestconfig: pytest.Config, peers: dict[str, Path], capsys: pytest.CaptureFixture[str]
) -> None:
    first = pytestconfig.getoption("--first-seed")
    seeds = range(first, first + pytestconfig.getoption("--meshes"))
    env = {"CULVERT_IO_ENGINE": pytestconfig.getoption("--engine")}
    with (
        world_of(pytestconfig.getoption("--proxy"), env) as ours,
        world_of(peers["ztunnel"]) as theirs,
    ):
        comparison = Comparison(ours, theirs)
        for seed in seeds:
            generator = Generator(seed)
            if difference := comparison.first_difference(generator.mesh(), generator.probes()):
                pytest.fail(f"--first-seed={seed}: {comparison.shrunk(difference)}", pytrace=False)
    with capsys.disabled():
        print(f"\n{len(seeds)} meshes, {comparison.probes} probes. Differences, by row:")
        for row in known.ROWS:
            print(f"{comparison.explained[row]:6}  {row}")
