"""An ambient mesh on one machine, for any node proxy given by path. See docs/lab.md."""

from lab.cluster import Lab, Node, Pod
from lab.network import Host
from lab.proxy import Proxy
from lab.waiting import WAIT_TIMEOUT, LabError, wait_until

__all__ = ["WAIT_TIMEOUT", "Host", "Lab", "LabError", "Node", "Pod", "Proxy", "wait_until"]
