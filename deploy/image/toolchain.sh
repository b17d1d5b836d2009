#!/usr/bin/env bash
# usage: toolchain.sh ARCHITECTURE
# In a fresh Debian 13, installs what builds culvert and its unit tests for that architecture.
source "$(dirname "$0")/../../scripts/common.sh"

target=$1
packages=(ca-certificates)
for package in $(packages_for trixie build) libgmock-dev libgtest-dev; do
  case $package in
    # These hold only headers, so one package serves every architecture.
    libcli11-dev | nlohmann-json3-dev) packages+=("$package") ;;
    *-dev) packages+=("$package:$target") ;;
    *) packages+=("$package") ;;
  esac
done
if [[ $target != "$(dpkg --print-architecture)" ]]; then
  dpkg --add-architecture "$target"
  packages+=("crossbuild-essential-$target" qemu-user)
fi

export DEBIAN_FRONTEND=noninteractive
apt-get -qq update
apt-get -qq upgrade
apt-get -qq install --no-install-recommends "${packages[@]}" >/dev/null
apt-get clean
