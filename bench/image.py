"""Running the container image's program on the image's own libraries, with no container."""

import shlex
from pathlib import Path

from lab import LabError

PROGRAM = "usr/bin/culvert"


def launcher(root: Path, program: Path, directory: Path) -> Path:
    """A script in `directory` that becomes `program`, linked by the loader of the image at `root`.

    A library that the image lacks comes from this machine.
    """
    loaders = sorted(root.absolute().glob("usr/lib/*/ld-linux-*"))
    if not loaders:
        raise LabError(f"{root} is not the root of an image: see ./run package image")
    command = [loaders[0], "--library-path", loaders[0].parent, program.absolute()]
    script = directory / program.name
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return script
