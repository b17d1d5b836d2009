#!/usr/bin/env bash
# usage: ./run bench [--peer PATH] [OPTION...]
# Measures culvert beside two plain relays and, given --peer, ztunnel; then runs the
# micro-benchmarks. Other options go to bench/run.py; see docs/performance.md.
source "$(dirname "$0")/common.sh"

read_paths "peer envoy image" "$@"

need_namespaces
need_packages build lab test bench
build release -DCULVERT_BUILD_BENCHMARKS=ON
say "Measuring traffic through the lab"
"$PYTHON" -m bench.run --proxy build/culvert "${OPTIONS[@]}"
say "Running the micro-benchmarks"
build/bench/culvert_microbench
