# shellcheck shell=bash
# The Debian root that the machines of lab/machines boot from.

# root_apt ROOT ARGUMENT...: runs apt-get in ROOT, and starts no service.
root_apt() {
  install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$1/usr/sbin/policy-rc.d"
  # systemd-resolved's package points resolv.conf at this file. A booted machine has its own /run.
  install -D /etc/resolv.conf "$1/run/systemd/resolve/stub-resolv.conf"
  DEBIAN_FRONTEND=noninteractive LC_ALL=C unshare --mount --pid --fork chroot "$1" \
    apt-get --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "${@:2}" \
    >>"$1.log" 2>&1 || die "apt-get failed in the machines' root: see $1.log"
  rm "$1/usr/sbin/policy-rc.d"
}

# need_machine_root DEB...: sets MACHINE_ROOT to a root of this Debian release. It has what each DEB
# depends on, since the machines reach no mirror.
need_machine_root() {
  local release wanted deb
  release=$(debian_release)
  MACHINE_ROOT=$PWD/.cache/machines/$release
  if [[ ! -d $MACHINE_ROOT ]]; then
    say "Making a root for the machines with debootstrap"
    local new=$MACHINE_ROOT.new
    rm -rf --one-file-system "$new"
    mkdir -p "$new"
    unshare --mount debootstrap --variant=minbase "$release" "$new" >"$MACHINE_ROOT.log" ||
      die "debootstrap failed: see $MACHINE_ROOT.log"
    mv "$new" "$MACHINE_ROOT"
  fi
  mapfile -t wanted < <(packages_for "$release" in-machine)
  for deb; do wanted+=("$(dpkg-deb --field "$deb" Depends)"); done
  say "Bringing the packages of the machines' root up to date"
  root_apt "$MACHINE_ROOT" update
  root_apt "$MACHINE_ROOT" satisfy "${wanted[@]}"
}
