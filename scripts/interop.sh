#!/usr/bin/env bash
# usage: ./run interop [--peer PATH] [--envoy PATH] [--proxy PATH] [PYTEST_OPTION...]
# Runs the scenarios that need real peers, and names those that it could not run.
#   --peer   ztunnel: the compatible scenarios with it alone, and mixed with culvert both ways
#   --envoy  Envoy, as a waypoint
#   --proxy  the culvert to test, in place of a fresh build
source "$(dirname "$0")/common.sh"

read_paths "proxy peer envoy" "$@"
results=()
failed=0
ran=0

# suite TITLE "NAME..." PYTEST_ARGUMENT...: runs if a path was given for each NAME.
suite() {
  local title=$1 name options=() lacking=()
  for name in $2; do
    if [[ -v PATHS[$name] ]]; then
      options+=("--$name=${PATHS[$name]}")
    else
      lacking+=("--$name")
    fi
  done
  if ((${#lacking[@]})); then
    results+=("not run  $title: needs ${lacking[*]}")
    return
  fi
  ((ran++)) || prepare
  say "Running the scenarios with $title"
  if "$PYTHON" -m pytest -q "${@:3}" "--proxy=${PATHS[proxy]}" "${options[@]}" "${REST[@]}"; then
    results+=("passed   $title")
  else
    results+=("FAILED   $title")
    failed=1
  fi
}

prepare() {
  need_namespaces
  need_packages build lab test interop
  if [[ ! -v PATHS[proxy] ]]; then
    build release
    PATHS[proxy]=$PWD/build/culvert
  fi
}

suite ztunnel peer tests/e2e --numprocesses="$JOBS"
suite Envoy envoy tests/e2e -m envoy

printf '%s\n' "${results[@]}"
((ran)) || die "no peer was given: see ./run interop --help"
exit "$failed"
