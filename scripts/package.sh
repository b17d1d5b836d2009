#!/usr/bin/env bash
# usage: ./run package deb | image [amd64|arm64] | test-arm64 | check [--with PATH]... [OPTION...]
#                      | machines [--deb PATH] [--older PATH] [PYTEST_OPTION...]
# Makes what is shipped, in build/package/, and tries it out.
#   deb         a package for the Debian release of this machine
#   image       the Debian 13 container image, built with buildah
#   test-arm64  cross-compiles in Debian 13, and runs the unit tests under qemu-user
#   check       the scenarios for the dashboard, the alerts and whatever is in build/package/.
#               Those for the chart need --with a folder that holds helm, etcd and kube-apiserver.
#               Options are those of ./run interop
#   machines    boots two Debian machines under systemd, and installs, disturbs, upgrades and removes
#               the package there. It needs root. See docs/lab.md.
#                 --deb    the package to try, in place of a fresh one
#                 --older  an earlier release's package, to upgrade from
source "$(dirname "$0")/common.sh"
source scripts/image.sh
source scripts/machine_root.sh

readonly OUTPUT=build/package
readonly PROMETHEUS=.cache/prometheus
NATIVE=$(dpkg --print-architecture)

make_deb() {
  need_packages build deb
  build release
  rm -f $OUTPUT/*.deb
  mkdir -p $OUTPUT/materials
  scripts/sbom.sh build/culvert >$OUTPUT/materials/culvert.cdx.json
  cpack --config build/CPackConfig.cmake -B $OUTPUT \
    -D "CPACK_INSTALLED_DIRECTORIES=$PWD/$OUTPUT/materials;usr/share/doc/culvert"
}

test_arm64() {
  local beyond_qemu=(
    '*/io_uring'                                # It has none.
    '*DeathTest.*'                              # They start the test program again, without it.
    Registry.ReadsTheProcessItself              # Its /proc/self/stat is mostly zeros.
    CpuProfile.NamesTheFunctionThatWasRunning   # Its memory map shows none of our code.
    Corpus.BreaksNoInvariant                    # It leaks descriptors that a message has no room for.
    'Zds.AnUnreadableLiveRequestCloses*'        # The same.
  )
  local filter
  filter=-$(IFS=: && echo "${beyond_qemu[*]}")
  # shellcheck disable=SC2016  # The shell in the container expands it.
  in_toolchain arm64 env "GTEST_FILTER=$filter" bash -c 'source "$0"
    build arm64 -DCULVERT_BUILD_TESTS=ON; run_tests arm64 "$@"' scripts/common.sh --label-regex unit "$@"
}

# Unpacked, not installed: the package would start a server on this machine.
need_prometheus() {
  [[ -x $PROMETHEUS/usr/bin/promtool ]] && return
  say "Unpacking Prometheus in $PROMETHEUS"
  local packages archive
  mapfile -t packages < <(packages_for "$(debian_release)" monitoring)
  mkdir -p $PROMETHEUS
  (cd $PROMETHEUS && apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}")
  for archive in "$PROMETHEUS"/*.deb; do
    dpkg-deb --extract "$archive" $PROMETHEUS
  done
}

check() {
  need_packages check
  need_prometheus
  local made=("--with=$PWD/$PROMETHEUS/usr/bin") deb
  if [[ -d $OUTPUT/image-$NATIVE ]]; then made+=("--with=image=$PWD/$OUTPUT/image-$NATIVE"); fi
  for deb in "$OUTPUT"/*.deb; do
    if [[ -f $deb ]]; then made+=("--with=deb=$PWD/$deb"); fi
  done
  local repository=$PWD
  cd "$CALLER_DIRECTORY"
  exec "$repository/run" interop "${made[@]}" "--with=repository=$repository" -k test_deploy "$@"
}

machines() {
  read_paths "deb older" "$@"
  ((EUID == 0)) || die "booting the machines needs root"
  need_namespaces
  need_packages lab test machines
  if [[ ! -v PATHS[deb] ]]; then
    make_deb
    PATHS[deb]=$(realpath $OUTPUT/*.deb)
    OPTIONS+=("--deb=${PATHS[deb]}")
  fi
  need_machine_root "${PATHS[@]}"
  [[ -v PATHS[older] ]] || say "Not run: the upgrade from an earlier release, which needs --older"
  exec "$PYTHON" -m pytest tests/package -v -p no:cacheprovider "--machine-root=$MACHINE_ROOT" \
    "${OPTIONS[@]}"
}

mkdir -p $OUTPUT
case ${1:-} in
  deb) make_deb ;;
  image) make_image "${2:-$NATIVE}" $OUTPUT ;;
  test-arm64) test_arm64 "${@:2}" ;;
  check) check "${@:2}" ;;
  machines) machines "${@:2}" ;;
  *) die "choose deb, image, test-arm64, check or machines: see ./run package --help" ;;
esac
