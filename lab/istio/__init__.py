"""Istio's own programs around a proxy, with no container runtime or kubelet. See docs/lab.md."""

from lab.istio.cluster import PROGRAMS, Cluster, KubeNode, KubePod

__all__ = ["PROGRAMS", "Cluster", "KubeNode", "KubePod"]
