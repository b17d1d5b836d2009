#!/usr/bin/env bash
# usage: scripts/sbom.sh PROGRAM [PACKAGE...]
# Prints a CycloneDX bill of materials for a culvert that was built on this Debian machine: the
# packages whose libraries it loads, those whose headers were compiled into it, and any that are
# named because they are shipped beside it. PROGRAM must not have been stripped.
source "$(dirname "$0")/common.sh"
source scripts/linkage.sh
shopt -s inherit_errexit

# components USE PACKAGE...: a line of JSON for each. Debian's names and versions need no escapes.
components() {
  local name version architecture source purl distribution
  distribution=$(sed -n 's/^VERSION_ID="\(.*\)"/debian-\1/p' /etc/os-release)
  dpkg-query --show --showformat='${Package} ${Version} ${Architecture} ${source:Package}\n' \
    "${@:2}" | while read -r name version architecture source; do
    purl="pkg:deb/debian/$name@$version?arch=$architecture&distro=$distribution&upstream=$source"
    printf '    {"type": "library", "name": "%s", "version": "%s", "purl": "%s",' \
      "$name" "$version" "${purl//+/%2B}"
    printf ' "properties": [{"name": "culvert:use", "value": "%s"}]}\n' "$1"
  done
}

# shellcheck disable=SC2086  # The lists are split on purpose, and hold no spaces.
all_components() {
  local libraries loaded compiled
  libraries=$(loaded_by "$1")
  loaded=$(owners_of $libraries)
  compiled=$(compiled_into "$1")
  components loaded $loaded
  components compiled-in $compiled
  if (($# > 1)); then components shipped "${@:2}"; fi
}

(($#)) || die "name the program: see scripts/sbom.sh --help"
program=$(from_caller "$1")
listed=$(all_components "$program" "${@:2}" | sed '$!s/$/,/')
version=$(sed -n 's/^project(culvert VERSION \([^ ]*\).*/\1/p' CMakeLists.txt)
build_id=$(readelf --notes "$program" | sed -n 's/.*Build ID: //p')

cat <<END
{
  "bomFormat": "CycloneDX",
  "specVersion": "1.5",
  "version": 1,
  "metadata": {
    "component": {
      "type": "application",
      "name": "culvert",
      "version": "$version",
      "licenses": [{"license": {"id": "Apache-2.0"}}],
      "properties": [{"name": "culvert:build-id", "value": "$build_id"}]
    }
  },
  "components": [
$listed
  ]
}
END
