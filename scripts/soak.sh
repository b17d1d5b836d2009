#!/usr/bin/env bash
# usage: ./run soak [--minutes N] [--proxy PATH] [--engine io_uring|epoll] [--seed N]
# Checksummed traffic on every path, for 30 minutes, while pods, policies and certificates change
# and the control plane restarts. Fails on a wrong byte, a failure that it did not cause, or memory
# or descriptors that do not stay level. See docs/lab.md.
#   --proxy  the culvert to run, in place of a fresh build
source "$(dirname "$0")/common.sh"

read_paths proxy "$@"

need_namespaces
need_packages build lab test
if [[ ! -v PATHS[proxy] ]]; then
  build release
  OPTIONS+=(--proxy=build/culvert)
fi
exec "$PYTHON" -m lab.soak "${OPTIONS[@]}"
