"""Checks that each relative link in the Markdown files named leads to a file and a heading."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

_CODE_BLOCK = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
_CODE_SPAN = re.compile(r"(`+).+?\1")
_HEADING = re.compile(r"^#{1,6} +(.*?) *$", re.MULTILINE)
_LINK_TEXT = re.compile(r"\[([^]]*)\]\([^)]*\)")
# The target of an inline link or image, or of a reference's definition.
_TARGET = re.compile(r"(?:\]\(|^\[[^]^]+\]: +)<?([^\s)>]+)")


def prose(file: Path) -> str:
    """The file's text, with empty lines in place of its code blocks."""
    return _CODE_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), file.read_text())


def anchors(file: Path) -> set[str]:
    """The anchors that GitHub gives the file's headings. It numbers those that repeat."""
    titles = (_LINK_TEXT.sub(r"\1", title) for title in _HEADING.findall(prose(file)))
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {*counts, *(f"{name}-{n}" for name, count in counts.items() for n in range(1, count))}


def dead_links(file: Path) -> Iterator[str]:
    for number, line in enumerate(prose(file).splitlines(), start=1):
        for link in _TARGET.findall(_CODE_SPAN.sub("", line)):
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = file.parent / unquote(url.path) if url.path else file
            if not target.exists():
                yield f"{file}:{number}: {link}: there is no such file"
            elif url.fragment and target.suffix == ".md" and url.fragment not in anchors(target):
                yield f"{file}:{number}: {link}: {target.name} has no such heading"


def main() -> int:
    findings = [finding for name in sys.argv[1:] for finding in dead_links(Path(name))]
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
