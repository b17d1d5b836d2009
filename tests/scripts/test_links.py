"""The check of links in Markdown files."""

import subprocess
import sys
from pathlib import Path

import pytest

_SCRIPT = Path(__file__).resolve().parents[2] / "scripts/links.py"
_OTHER_PAGE = """\
# Other page
## `io_uring`, and [seccomp](x.md)
## Limits
## Limits
```sh
# A comment
```
"""


def _check(folder: Path, text: str) -> tuple[int, str]:
    """The exit status and the findings for a page that has this text from its second line."""
    (folder / "docs").mkdir()
    (folder / "docs/other.md").write_text(_OTHER_PAGE)
    (folder / "page.md").write_text(f"# This page\n{text}\n")
    command = [sys.executable, str(_SCRIPT), "page.md"]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    "text",
    [
        "[a](docs/other.md) and [a folder](docs)",
        "[a](#this-page)",
        '[a](docs/other.md#other-page "A title")',
        "[a](docs/other.md#io_uring-and-seccomp)",
        "[a](docs/other.md#limits-1)",
        "[a](https://example.com/absent.md#absent)",
        "`[a](absent.md)`",
        "```\n[a](absent.md)\n```",
    ],
)
def test_live_links_other_sites_and_code_pass(tmp_path: Path, text: str) -> None:
    assert _check(tmp_path, text) == (0, "")


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("[a](other.md)", "2: other.md: there is no such file"),
        ("![a](absent.svg)", "2: absent.svg: there is no such file"),
        ("[a]: absent.md", "2: absent.md: there is no such file"),
        ("[`a` on two\nlines](absent.md)", "3: absent.md: there is no such file"),
        ("```\ncode\n```\n[a](absent.md)", "5: absent.md: there is no such file"),
        ("[a](docs) [b](#limits)", "2: #limits: page.md has no such heading"),
        ("[a](docs/other.md#limits-2)", "2: docs/other.md#limits-2: other.md has no such heading"),
        (
            "[a](docs/other.md#a-comment)",
            "2: docs/other.md#a-comment: other.md has no such heading",
        ),
    ],
)
def test_a_dead_link_fails_and_is_named(tmp_path: Path, text: str, finding: str) -> None:
    assert _check(tmp_path, text) == (1, f"page.md:{finding}\n")
