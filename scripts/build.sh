#!/usr/bin/env bash
# usage: ./run build [CMAKE_OPTION...]
# Builds the optimised program at build/culvert.
source "$(dirname "$0")/common.sh"

need_packages build
build release "$@"
say "The program is at build/culvert"
