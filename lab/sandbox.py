"""What a container would do to a proxy that was built on this machine.

It is the first process of its own PID namespace, has the chart's three capabilities, and sees a
read-only root in which only the directory of the node agent's socket is shared and writable.
lab.container does the like for an image.
"""

from collections.abc import Sequence
from pathlib import Path

CAPABILITIES = ("net_admin", "net_raw", "sys_admin")

# Runs in the proxy's working directory, and in a mount namespace that ends with it.
_ENTER = """set -e
mkdir root && mount -t tmpfs tmpfs root && cd root
mkdir -p dev etc proc usr var/run/secrets var/run/ztunnel
touch dev/null dev/urandom etc/hosts etc/resolv.conf proxy
ln -s usr/bin usr/lib usr/lib64 usr/sbin .
for device in dev/null dev/urandom; do mount --bind "/$device" "$device"; done
for borrowed in usr etc/hosts etc/resolv.conf; do mount --rbind -o ro "/$borrowed" "$borrowed"; done
mount --bind -o ro "$1" proxy
mount --bind -o ro ../var/run/secrets var/run/secrets
mount --bind "${INPOD_UDS%/*}" var/run/ztunnel
case ${TSAN_OPTIONS:-} in suppressions=*)
  install -D "${TSAN_OPTIONS#*=}" "./${TSAN_OPTIONS#*=}"
esac
mount -t proc proc proc
mount -o remount,bind,ro "$PWD"
shift
export INPOD_UDS="/var/run/ztunnel/${INPOD_UDS##*/}"
exec chroot . setpriv --no-new-privs --bounding-set="$0" /proxy "$@"
"""


def around(command: Sequence[str]) -> list[str]:
    """A command whose only child runs `command`, and which passes on that child's exit status."""
    kept = "-all" + "".join(f",+{name}" for name in CAPABILITIES)
    return ["unshare", "--pid", "--fork", "--kill-child", "sh", "-c", _ENTER, kept, *command]


def sandboxed_pid(wrapper_pid: int) -> int | None:
    """The pid of the sandboxed process, given that of the command from `around`."""
    for child in _read(f"/proc/{wrapper_pid}/task/{wrapper_pid}/children").split():
        if _read(f"/proc/{child}/cmdline").startswith("/proxy\0"):
            return int(child)
    return None


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""
