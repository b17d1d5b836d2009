# shellcheck shell=bash
# Building in Debian 13 with buildah, which needs no daemon, and here no registry either.

readonly IMAGES=$PWD/.cache/images
readonly BASE_IMAGE=localhost/debian-trixie

# The vfs driver and chroot isolation ask the least of the kernel, so they work in a container too.
buildah() {
  BUILDAH_ISOLATION=chroot command buildah --storage-driver=vfs \
    --root="$IMAGES/storage" --runroot="$IMAGES/run" "$@"
}

have_image() { buildah inspect --type=image "$1" >/dev/null 2>&1; }

need_base_image() {
  have_image $BASE_IMAGE && return
  say "Making a Debian 13 base image with debootstrap"
  local container
  container=$(buildah from scratch)
  debootstrap --variant=minbase trixie "$(buildah mount "$container")" >"$IMAGES/debootstrap.log"
  buildah commit --quiet --rm "$container" $BASE_IMAGE >/dev/null
}

# build_stage ARCHITECTURE BUILDAH_OPTION...
build_stage() {
  buildah build --file=deploy/image/Dockerfile --pull-never --build-arg="BASE=$BASE_IMAGE" \
    --build-arg="TARGETARCH=$1" "${@:2}" .
}

# need_toolchain ARCHITECTURE: sets TOOLCHAIN to an image that is made anew when its recipe changes.
need_toolchain() {
  ((EUID == 0)) || die "building an image needs root, for debootstrap. With Docker or Podman," \
    "use deploy/image/Dockerfile directly"
  need_packages image
  mkdir -p "$IMAGES/ccache"
  local recipe
  recipe=$(packages_for trixie build | cat - deploy/image/toolchain.sh | sha256sum)
  TOOLCHAIN=localhost/culvert-toolchain-$1:${recipe:0:12}
  have_image "$TOOLCHAIN" && return
  need_base_image
  say "Installing the toolchain for $1"
  build_stage "$1" --target=toolchain --tag="$TOOLCHAIN"
}

readonly CCACHE_VOLUME=--volume=$IMAGES/ccache:/root/.cache/ccache

# make_image ARCHITECTURE FOLDER: leaves there an archive to push, and its root filesystem.
make_image() {
  local image=localhost/culvert:$1 container
  need_toolchain "$1"
  say "Building the image for $1"
  build_stage "$1" --build-arg="TOOLCHAIN=$TOOLCHAIN" --build-arg="JOBS=$JOBS" "$CCACHE_VOLUME" \
    --tag="$image"
  # A cross-compiled image would otherwise be labelled with this machine's architecture.
  container=$(buildah from --pull-never "$image")
  buildah config --arch="$1" "$container"
  rm -rf "$2/image-$1" "$2/image-$1.tar"
  buildah commit --quiet --disable-compression=false "$container" "oci-archive:$2/image-$1.tar"
  cp -a "$(buildah mount "$container")" "$2/image-$1"
  buildah rm "$container" >/dev/null
  buildah rmi "$image" >/dev/null
  say "The image is $2/image-$1.tar: $(du -m "$2/image-$1.tar" | cut -f1) MiB," \
    "and $(du -sm "$2/image-$1" | cut -f1) MiB unpacked"
}

# in_toolchain ARCHITECTURE COMMAND...: runs at the top of this checkout, as /source.
in_toolchain() {
  local container status=0
  need_toolchain "$1"
  container=$(buildah from --pull-never --ulimit="nofile=$(ulimit -Hn):$(ulimit -Hn)" "$TOOLCHAIN")
  buildah run "$CCACHE_VOLUME" --volume="$PWD:/source" --env="CMAKE_BUILD_PARALLEL_LEVEL=$JOBS" \
    "$container" -- "${@:2}" || status=$?
  buildah rm "$container" >/dev/null
  return "$status"
}
