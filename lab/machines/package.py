"""A Debian package, and the commands that its own manual prints."""

import re
import shutil
import subprocess
from pathlib import Path

from lab.machines.machine import SHARED
from lab.waiting import LabError

_PAGES = ("install.md", "machines.md")


class Package:
    def __init__(self, deb: Path, shared: Path, name: str) -> None:
        """Copies the package to a folder of its own, which the machines share."""
        self.folder = SHARED / name
        (shared / name).mkdir()
        shutil.copy(deb, shared / name / "culvert_0_all.deb")
        subprocess.run(["dpkg-deb", "--extract", deb, shared / name / "files"], check=True)
        self.program = self.folder / "files/usr/bin/culvert"
        docs = shared / name / "files/usr/share/doc/culvert/docs"
        self._manual = "".join(p.read_text() for p in sorted(docs.iterdir()) if p.name in _PAGES)

    def commands(self, holding: str) -> str:
        """The first block of shell commands in the manual that holds this text."""
        for block in re.findall(r"^```sh\n(.*?)^```", self._manual, re.M | re.S):
            if holding in block:
                return str(block)
        raise LabError(f"no block of the manual holds `{holding}`")

    def command_after(self, words: str) -> str:
        """The command that follows these words in a sentence of the manual."""
        if found := re.search(rf"{re.escape(words)}\s+`([^`]+)`", self._manual):
            return found[1]
        raise LabError(f"the manual has no command after `{words}`")

    @property
    def installation(self) -> str:
        return f"cd {self.folder}\n{self.commands('apt-get install')}"

    @property
    def reinstallation(self) -> str:
        """dpkg takes the same steps for this as for an upgrade."""
        return f"{self.installation.strip()} --reinstall"
