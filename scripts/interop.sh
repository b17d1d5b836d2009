#!/usr/bin/env bash
# usage: ./run interop [--peer PATH] [--envoy PATH] [--with [NAME=]PATH]... [PYTEST_OPTION...]
# Runs the scenarios that need real peers, and names those that it could not run.
#   --peer   ztunnel: the compatible scenarios with it alone, and mixed with culvert both ways
#   --envoy  Envoy, as a waypoint
#   --with   another program, or a folder of them: Istio's, Kubernetes', SPIRE's or Prometheus's
#            --with older=PATH names an older culvert, to move live connections from it and back
#   --proxy  the culvert to test, in place of a fresh build
source "$(dirname "$0")/common.sh"

read_paths "proxy peer envoy with" "$@"
((${#PATHS[@]})) || die "no peer was given: see ./run interop --help"

need_namespaces
need_packages build lab test interop
if [[ ! -v PATHS[proxy] ]]; then
  build release
  OPTIONS+=(--proxy=build/culvert)
fi

selection=()
if [[ ! -v PATHS[peer] ]]; then
  say "Not run: the scenarios with ztunnel, which need --peer"
  selection=(-m "needs or envoy")
fi
say "Running the scenarios with real peers"
exec "$PYTHON" -m pytest tests/e2e -q "${selection[@]}" "${OPTIONS[@]}"
