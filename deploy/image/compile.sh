#!/usr/bin/env bash
# usage: compile.sh ARCHITECTURE ROOT
# Builds culvert, and fills ROOT with it and the parts of Debian that it needs: no shell, no tools.
source "$(dirname "$0")/../../scripts/common.sh"
source scripts/linkage.sh

target=$1
root=$2
case $target in
  amd64) loader=/lib64/ld-linux-x86-64.so.2 ;;
  arm64) loader=/lib/ld-linux-aarch64.so.1 ;;
  *) die "cannot build an image for $target: choose amd64 or arm64" ;;
esac

# add_package_record PACKAGE: for scanners and for licences.
add_package_record() {
  dpkg-query --status "$1" >"$root/var/lib/dpkg/status.d/${1%:*}"
  install -D -m 644 {,"$root"}"/usr/share/doc/${1%:*}/copyright"
}

if [[ $target == "$(dpkg --print-architecture)" ]]; then
  folder=build
  build release
else
  folder=build/$target
  build "$target" -DCULVERT_BUILD_TESTS=OFF
fi
cmake --install "$folder" --component program --prefix "$root/usr"

mkdir -p "$root"/{etc,usr/lib/ssl,var/run,var/lib/dpkg/status.d,"$(dirname "$loader")"}
mkdir -m 1777 "$root/tmp"
install -D -m 644 LICENSE "$root/usr/share/doc/culvert/LICENSE"

loaded=$(loaded_by "$folder/culvert")
mapfile -t libraries <<<"$loaded"
for library in "${libraries[@]}"; do
  install -D {,"$root"}"$library"
done
ln -s "$(library_folder "$folder/culvert")/$(basename "$loader")" "$root$loader"

data_packages=(base-files ca-certificates)
cp /etc/os-release /etc/debian_version "$root/etc"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
# For XDS_ROOT_CA=SYSTEM and CA_ROOT_CA=SYSTEM.
install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
ln -s /etc/ssl/certs/ca-certificates.crt "$root/usr/lib/ssl/cert.pem"

library_packages=$(owners_of "${libraries[@]}")
for package in $library_packages "${data_packages[@]}"; do
  add_package_record "$package"
done
scripts/sbom.sh "$folder/culvert" "${data_packages[@]}" \
  >"$root/usr/share/doc/culvert/culvert.cdx.json"
