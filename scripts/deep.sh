#!/usr/bin/env bash
# usage: ./run deep [tsan|coverage|slow] [CTEST_OPTION...]
# The checks that are too slow for every commit; all, unless one is named.
#   tsan      the unit tests and the end-to-end scenarios under ThreadSanitizer
#   coverage  the lines of src/ that they reach, at least 90%; a report in build/coverage/report/
#   slow      the scenarios marked slow, optimised and on both engines; options go to pytest
source "$(dirname "$0")/common.sh"

readonly LEAST_LINE_PERCENT=90

check_tsan() {
  build tsan
  run_tests tsan "$@"
}

check_coverage() {
  need_packages coverage
  build coverage
  find build/coverage -name '*.gcda' -delete
  run_tests coverage "$@"
  mkdir -p build/coverage/report
  gcovr -j "$JOBS" --root . --filter src/ --exclude-throw-branches --print-summary \
    --fail-under-line $LEAST_LINE_PERCENT --txt - --html-details build/coverage/report/index.html \
    build/coverage || die "the tests reach under $LEAST_LINE_PERCENT% of the lines, or gcovr failed"
  say "The report is at build/coverage/report/index.html"
}

check_slow() { run_optimised slow --slow "$@"; }

checks=(tsan coverage slow)
case ${1:-} in
  tsan | coverage | slow) checks=("$1") && shift ;;
  "" | -*) ;;
  *) die "unknown check \"$1\": choose tsan, coverage or slow" ;;
esac

need_namespaces
need_packages build lab test
for check in "${checks[@]}"; do
  "check_$check" "$@"
done
