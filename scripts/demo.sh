#!/usr/bin/env bash
# usage: ./run demo [--stay]
# Builds culvert, starts a mesh of two nodes in private namespaces, and shows traffic crossing it.
# With --stay the mesh keeps running, and the demo prints how to run commands in its pods.
source "$(dirname "$0")/common.sh"

need_namespaces
need_packages build lab
build release
say "Starting the demo"
exec "$PYTHON" -m lab.demo --proxy build/culvert "$@"
