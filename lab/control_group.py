"""A control group for one systemd, below the lab's own. It needs real root."""

import os
import re
from pathlib import Path

from lab.waiting import LabError, wait_until


class ControlGroup:
    def __init__(self, name: str) -> None:
        mounts = re.findall(r"^\S+ (\S+) cgroup2 ", Path("/proc/self/mounts").read_text(), re.M)
        groups = re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
        if not mounts or not groups:
            raise LabError("systemd needs a mounted cgroup2 hierarchy")
        self.path = Path(mounts[0], groups[0], name)
        self.path.mkdir()

    @property
    def entry_command(self) -> list[str]:
        """What goes before a command to run it here, and to have it see this group as the top."""
        script = 'echo 0 >"$0/cgroup.procs"; exec unshare --cgroup "$@"'
        return ["sh", "-ec", script, str(self.path)]

    def remove(self) -> None:
        """Kills every process in the group and below it."""
        (self.path / "cgroup.kill").write_text("1")
        events = self.path / "cgroup.events"
        wait_until(lambda: "populated 0" in events.read_text(), "systemd's processes to end")
        for group, _groups, _files in os.walk(self.path, topdown=False):
            Path(group).rmdir()
