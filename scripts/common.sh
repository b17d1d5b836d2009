# shellcheck shell=bash disable=SC2034  # The commands use the variables set here.
# Sourced first by every command. Moves to the top of the repository, and answers --help with the
# comment that opens the command's script.
set -euo pipefail

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit 0
fi

CALLER_DIRECTORY=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin:/sbin
# Debian's python3-* packages are visible only to Debian's own interpreter.
PYTHON=/usr/bin/python3
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# from_caller PATH: the absolute form of a path that the user typed.
from_caller() {
  (cd "$CALLER_DIRECTORY" && realpath --canonicalize-existing --no-symlinks -- "$1")
}

# read_paths NAMES ARGUMENT...: copies the arguments to OPTIONS. An option among the space-separated
# NAMES has a path for its value, perhaps after a "label=". It is made absolute, joined to its option
# with "=", and noted in PATHS[NAME].
read_paths() {
  local names=" $1 " option value
  shift
  declare -gA PATHS=()
  OPTIONS=()
  while (($#)); do
    option=${1%%=*}
    if [[ $1 == --* && $names == *" ${option#--} "* ]]; then
      [[ $1 == *=* ]] || set -- "$1=${2:-}" "${@:3}"
      value=${1#*=}
      PATHS[${option#--}]=$(from_caller "${value##*=}") || die "$option needs a path that exists"
      OPTIONS+=("${1%=*}=${PATHS[${option#--}]}")
    else
      OPTIONS+=("$1")
    fi
    shift
  done
}

debian_release() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# packages_for RELEASE GROUP...: the packages of these groups on that Debian release.
packages_for() {
  awk -v release="$1" -v groups=" ${*:2} " \
    'index(groups, " " $1 " ") && NF >= 2 && (NF == 2 || $3 == release) { print $2 }' \
    scripts/packages.txt
}

# need_packages GROUP...: installs what is missing from these groups of scripts/packages.txt.
need_packages() {
  local release wanted missing as_root=()
  release=$(debian_release)
  if [[ $release != bookworm && $release != trixie ]]; then
    say "This is not Debian 12 or 13, so nothing is installed. You need the equivalents of:" \
      "$(packages_for trixie "$@" | xargs)"
    return
  fi
  wanted=$(packages_for "$release" "$@" | sort -u)
  mapfile -t missing < <(comm -23 - <(installed_packages) <<<"$wanted")
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      die "packages are missing. As root: apt-get install --no-install-recommends ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
  "${apt[@]}" update || say "Some package lists could not be refreshed; going on with the rest"
  "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
}

installed_packages() {
  dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' |
    sed -n 's/^installed //p' | sort -u
}

# Fails before a long build, not after it, if the lab could not start.
need_namespaces() {
  unshare --net --pid --fork true 2>/dev/null ||
    unshare --map-root-user --net --pid --fork true 2>/dev/null ||
    die "the lab needs network namespaces: run this as root (in a container, a privileged one)," \
      "or allow unprivileged user namespaces (see sysctl user.max_user_namespaces)"
}

# build PRESET [CMAKE_OPTION...]
build() {
  say "Building with the $1 preset"
  cmake --preset "$1" --log-level=WARNING "${@:2}" >/dev/null
  cmake --build --preset "$1" --parallel "$JOBS" -- -k 0 # Go on, to show every error.
}

# run_tests PRESET [CTEST_OPTION...]: verbose, so that GoogleTest's and pytest's own reports show.
run_tests() {
  say "Testing with the $1 preset"
  ctest --preset "$1" --parallel "$JOBS" --no-tests=error --verbose "${@:2}"
}

# run_optimised MARKER [PYTEST_OPTION...]: builds the optimised program, and runs the scenarios that
# have this marker on it, on both engines.
run_optimised() {
  build release
  say "Running the scenarios marked $1 on the optimised program"
  local pytest=("$PYTHON" -m pytest tests/e2e -q -p no:cacheprovider --proxy=build/culvert)
  "${pytest[@]}" --engine=io_uring -m "$1" "${@:2}"
  "${pytest[@]}" --engine=epoll -m "$1 and not one_engine" "${@:2}"
}
