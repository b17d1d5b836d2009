#!/usr/bin/env bash
# usage: ./run test [unit|e2e] [CTEST_OPTION...]
# Runs the unit tests, and the end-to-end scenarios on both I/O engines, under AddressSanitizer and
# UndefinedBehaviorSanitizer. Example: ./run test unit -R hbone
source "$(dirname "$0")/common.sh"

selection=()
case ${1:-} in
  unit | e2e) selection=(--label-regex "$1") ;;
  "" | -*) ;;
  *) die "unknown kind of test \"$1\": choose unit or e2e" ;;
esac
[[ ${1:-} == unit ]] || need_namespaces
((${#selection[@]} == 0)) || shift

need_packages build lab test
build asan
run_tests asan "${selection[@]}" "$@"
