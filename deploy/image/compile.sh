#!/usr/bin/env bash
# usage: compile.sh ARCHITECTURE ROOT
# Builds culvert, and fills ROOT with it and the parts of Debian that it needs: no shell, no tools.
source "$(dirname "$0")/../../scripts/common.sh"

target=$1
root=$2
case $target in
  amd64) libraries=/usr/lib/x86_64-linux-gnu loader=/lib64/ld-linux-x86-64.so.2 ;;
  arm64) libraries=/usr/lib/aarch64-linux-gnu loader=/lib/ld-linux-aarch64.so.1 ;;
  *) die "cannot build an image for $target: choose amd64 or arm64" ;;
esac

# add_package_record FILE: for scanners and for licences, the package that owns the file.
add_package_record() {
  local package
  package=$(dpkg-query --search "$1" | sed -n '$s/: .*//p')
  dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/${package%:*}"
  install -D -m 644 {,"$root"}"/usr/share/doc/${package%:*}/copyright"
}

# add_libraries FILE: all that it loads. ldd cannot read a program of another architecture.
add_libraries() {
  local name
  for name in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    [[ ! -e $root$libraries/$name ]] || continue
    install -D {,"$root"}"$libraries/$name"
    add_package_record "$libraries/$name"
    add_libraries "$libraries/$name"
  done
}

if [[ $target == "$(dpkg --print-architecture)" ]]; then
  build release
  cmake --install build --component program --prefix "$root/usr"
else
  build "$target" -DCULVERT_BUILD_TESTS=OFF
  cmake --install "build/$target" --component program --prefix "$root/usr"
fi

mkdir -p "$root"/{etc,usr/lib/ssl,var/run,var/lib/dpkg/status.d,"$(dirname "$loader")"}
mkdir -m 1777 "$root/tmp"
install -D -m 644 LICENSE "$root/usr/share/doc/culvert/LICENSE"
add_libraries "$root/usr/bin/culvert"
ln -s "$libraries/$(basename "$loader")" "$root$loader"

cp /etc/os-release /etc/debian_version "$root/etc"
add_package_record /etc/debian_version
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
# For XDS_ROOT_CA=SYSTEM and CA_ROOT_CA=SYSTEM.
install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
ln -s /etc/ssl/certs/ca-certificates.crt "$root/usr/lib/ssl/cert.pem"
add_package_record /usr/share/ca-certificates/mozilla
