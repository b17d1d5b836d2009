#!/usr/bin/env bash
# usage: ./run fuzz [TARGET...] [--seconds N]
# Runs each target of tests/fuzz, or those named, for N seconds (60) under libFuzzer with
# AddressSanitizer and UndefinedBehaviorSanitizer. Each goes on from what earlier runs left in
# build/fuzz/work/TARGET/, where its log and any failing input are put too.
# LD_LIBRARY_PATH chooses another build of a library, such as nghttp2.
source "$(dirname "$0")/common.sh"

readonly CORPUS=tests/fuzz/corpus WORK=build/fuzz/work FUZZER=build/fuzz/tests/fuzz/fuzzer

# fuzz TARGET: prints its line of the table.
fuzz() {
  local work=$WORK/$1 TIMEFORMAT='#times %R %U %S' outcome="no finding"
  mkdir -p "$work/corpus"
  { time $FUZZER --target="$1" -max_total_time="$seconds" -max_len=4096 -timeout=60 \
    -artifact_prefix="$work/" "$work/corpus" "$CORPUS/$1"; } &>"$work/log" ||
    outcome="FAILED: see $work/log"
  awk -v name="$1" -v outcome="$outcome" '
    /^#[0-9]+.* cov: / { runs = substr($1, 2); edges = $4 }
    /^#times / { wall = $2; cpu = $3 + $4 }
    END { printf "%-14s %7.0f %7.0f %11d %7d  %s\n", name, wall, cpu, runs, edges, outcome }
  ' "$work/log"
}

seconds=60
targets=()
while (($#)); do
  case $1 in
    --seconds) seconds=${2:-} && shift $(($# > 1)) ;;
    --seconds=*) seconds=${1#*=} ;;
    *)
      [[ $1 =~ ^[a-z0-9_]+$ && -d $CORPUS/$1 ]] ||
        die "unknown target \"$1\": choose from $(cd $CORPUS && echo *)"
      targets+=("$1")
      ;;
  esac
  shift
done
[[ $seconds =~ ^[1-9][0-9]{0,7}$ ]] || die "--seconds needs a positive whole number"
((${#targets[@]})) || mapfile -t targets < <(ls $CORPUS)

need_packages build test fuzz
build fuzz
say "Fuzzing for $seconds s each, $JOBS at a time"
mkdir -p $WORK
{
  printf '%-14s %7s %7s %11s %7s\n' target "wall s" "CPU s" executions edges
  for target in "${targets[@]}"; do
    while (($(jobs -pr | wc -l) >= JOBS)); do wait -n; done
    fuzz "$target" &
  done
  wait
} | tee $WORK/summary
! grep -q FAILED $WORK/summary || die "a target found a fault"
