"""Runs clang-tidy on the folders of the files named, each as one translation unit.

clang-tidy spends nearly all its time in library headers, so a folder costs little more than one
of its files. A top folder of src/ or tests/ therefore makes one unit with all its subfolders.
A clean result is remembered until anything of ours that the unit includes changes.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLANG_TIDY = "clang-tidy-19"
_ROOT = Path(__file__).resolve().parent.parent
_CONFIG = _ROOT / ".clang-tidy"
_CACHE = _ROOT / ".cache/tidy"
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def unit_folder(file: Path) -> Path:
    """The folder of the file's unit, such as src/proxy for src/proxy/pod/flow.h."""
    return _ROOT.joinpath(*file.resolve().parent.relative_to(_ROOT).parts[:2])


def flags_by_folder(build: Path) -> dict[Path, list[str]]:
    """Every definition and include path with which some file of each unit is compiled."""
    flags: dict[Path, dict[str, None]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        wanted = (word for word in words if word.startswith(("-D", "-I", "-isystem")))
        if Path(entry["file"]).is_relative_to(build.resolve()):
            continue  # Generated code is not checked.
        flags.setdefault(unit_folder(Path(entry["file"])), {}).update(dict.fromkeys(wanted))
    return {folder: list(words) for folder, words in flags.items()}


def with_includes(files: Iterable[Path], search_path: list[Path]) -> set[Path]:
    """The files, and all that they reach through includes in quotes."""
    found = set(files)
    pending = list(found)
    while pending:
        file = pending.pop()
        for name in _INCLUDE.findall(file.read_text()):
            candidates = (folder / name for folder in (file.parent, *search_path))
            header = next(filter(Path.is_file, candidates), None)
            if header and header not in found:
                found.add(header)
                pending.append(header)
    return found


class Unit:
    """The headers and sources in and below one folder, included by a generated file."""

    def __init__(self, folder: Path, flags: list[str]) -> None:
        self.name = folder.relative_to(_ROOT)
        self._folder = folder
        self._flags = ["-std=c++23", f"-I{_ROOT / 'src'}", f"-I{_ROOT}", *flags]
        self._files = [*sorted(folder.rglob("*.h")), *sorted(folder.rglob("*.cc"))]
        self._source = _CACHE / self.name / "unit.cc"
        self._clean_mark = self._source.with_name("clean")

    def check(self, version: str) -> bool:
        fingerprint = self._fingerprint(version)
        if self._clean_mark.exists() and self._clean_mark.read_text() == fingerprint:
            print(f"{self.name}: unchanged", flush=True)
            return True
        self._source.parent.mkdir(parents=True, exist_ok=True)
        self._source.write_text("".join(map(_inclusion, self._files)))
        started = time.monotonic()
        done = subprocess.run(self._command(), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(f"{done.stdout}{done.stderr}{self.name}: FAILED", flush=True)
            return False
        self._clean_mark.write_text(fingerprint)
        print(f"{self.name}: clean, in {time.monotonic() - started:.0f} s", flush=True)
        return True

    def _command(self) -> list[str]:
        return [
            _CLANG_TIDY,
            "--quiet",
            f"--config-file={_CONFIG}",
            f"--header-filter=^{re.escape(str(self._folder))}/",
            str(self._source),
            "--",
            *self._flags,
        ]

    def _fingerprint(self, version: str) -> str:
        search_path = [Path(re.sub("^-(I|isystem)", "", flag)) for flag in self._flags]
        inputs = {Path(__file__), _CONFIG, *with_includes(self._files, search_path)}
        digest = hashlib.sha256(repr((version, self._command())).encode())
        for file in sorted(inputs):
            digest.update(repr((str(file), file.read_bytes())).encode())
        return digest.hexdigest()


def _inclusion(file: Path) -> str:
    # A folder may hold several programs.
    return (
        f"#define main {file.stem}_main  // NOLINT\n"
        f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n'
        "#undef main\n"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    flags = flags_by_folder(options.build)
    folders = sorted({unit_folder(file) for file in options.files})
    units = [Unit(folder, flags.get(folder, [])) for folder in folders]
    # The first line alone: the rest describes this machine's processor.
    version = subprocess.check_output([_CLANG_TIDY, "--version"], text=True).splitlines()[0]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda unit: unit.check(version), units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
