#!/usr/bin/env bash
# usage: ./run test [unit|e2e|smoke] [OPTION...]
# Runs all three kinds of test, or the one named.
#   unit   the unit tests, under AddressSanitizer and UndefinedBehaviorSanitizer
#   e2e    the end-to-end scenarios, on both I/O engines and under the same sanitizers
#   smoke  the demo and a few scenarios, on both engines and the optimised program
# Options go to pytest for smoke. Otherwise they go to CTest, and smoke is left out.
# Example: ./run test unit -R hbone
source "$(dirname "$0")/common.sh"

test_sanitized() {
  build asan
  run_tests asan "$@"
}

kind=all
case ${1:-} in
  unit | e2e | smoke) kind=$1 && shift ;;
  "") ;;
  -*) kind=sanitized ;;
  *) die "unknown kind of test \"$1\": choose unit, e2e or smoke" ;;
esac

[[ $kind == unit ]] || need_namespaces
need_packages build lab test
case $kind in
  unit | e2e) test_sanitized --label-regex "$kind" "$@" ;;
  sanitized) test_sanitized "$@" ;;
  smoke) run_optimised smoke "$@" ;;
  all)
    test_sanitized
    run_optimised smoke
    ;;
esac
