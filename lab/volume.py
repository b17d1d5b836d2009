"""A directory that changes as a mounted ConfigMap or Secret does."""

import itertools
import shutil
from pathlib import Path


class Volume:
    """Each file is a link through `..data`, so one rename replaces them all."""

    def __init__(self, directory: Path, **files: str) -> None:
        directory.mkdir()
        self._directory = directory
        self._versions = itertools.count()
        self.update(**files)

    def path(self, name: str) -> str:
        return str(self._directory / name)

    def update(self, **files: str) -> None:
        data, staged = self._directory / "..data", self._directory / "..staged"
        previous = data.resolve() if data.exists() else None
        version = self._directory / f"..{next(self._versions)}"
        version.mkdir()
        for name, text in files.items():
            (version / name).write_text(text)
        staged.symlink_to(version.name)
        staged.replace(data)
        for name in files:
            if not (link := self._directory / name).is_symlink():
                link.symlink_to(f"..data/{name}")
        if previous:
            shutil.rmtree(previous)
