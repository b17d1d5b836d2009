"""The check of includes between the folders of src/."""

from pathlib import Path

import pytest

from scripts.layers import faults

_TABLE = {"base": "", "io": "", "proxy/pod": "io", "proxy": "proxy/pod"}
_FILES = {
    "base/error.h": "",
    "io/loop.h": '#include "base/error.h"',
    "proxy/pod/flow.h": '#include "io/loop.h"\n#include "proxy/pod/account.h"',
    "proxy/workers.cc": '#include "proxy/pod/flow.h"',
}


def _check(root: Path, files: dict[str, str], table: dict[str, str]) -> list[str]:
    for name, text in (_FILES | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(faults(root, _TABLE | table))


def test_a_tree_that_matches_the_table_passes(tmp_path: Path) -> None:
    assert _check(tmp_path, {}, {}) == []


@pytest.mark.parametrize(
    ("files", "table", "finding"),
    [
        (
            {"proxy/pod/up.cc": '\n#include "proxy/workers.h"'},
            {},
            "up.cc:2: proxy/pod may not use proxy",
        ),
        ({}, {"proxy": "io proxy/pod"}, "nothing uses the edge to io"),
        ({"io/up.h": '#include "proxy/workers.h"'}, {"io": "proxy"}, "proxy does not come before"),
        ({"proxy/new/thing.cc": ""}, {}, "proxy/new: the folder must be both"),
        ({}, {"gone": ""}, "gone: the folder must be both"),
    ],
)
def test_each_departure_from_the_table_is_named(
    tmp_path: Path, files: dict[str, str], table: dict[str, str], finding: str
) -> None:
    (found,) = _check(tmp_path, files, table)

    assert finding in found
