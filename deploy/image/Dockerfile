# From the top of the repository: docker build -f deploy/image/Dockerfile .
# With --platform linux/arm64 it cross-compiles. `./run package image` needs no Docker engine.

ARG BASE=debian:13-slim
# An image made earlier from the first stage may stand in for it.
ARG TOOLCHAIN=toolchain

FROM --platform=$BUILDPLATFORM $BASE AS toolchain
ARG TARGETARCH
WORKDIR /source
COPY scripts/common.sh scripts/packages.txt scripts/
COPY deploy/image/toolchain.sh deploy/image/
RUN deploy/image/toolchain.sh "$TARGETARCH"

FROM --platform=$BUILDPLATFORM $TOOLCHAIN AS build
ARG TARGETARCH
ARG JOBS
COPY . .
RUN CMAKE_BUILD_PARALLEL_LEVEL=$JOBS deploy/image/compile.sh "$TARGETARCH" /rootfs

FROM scratch
COPY --from=build /rootfs/ /
# The release of Istio that culvert reports to istiod, which picks features by it.
ARG ISTIO_VERSION=1.32.0
ENV ISTIO_META_ISTIO_VERSION=$ISTIO_VERSION PATH=/usr/bin
LABEL org.opencontainers.image.title=culvert org.opencontainers.image.licenses=Apache-2.0
# The default paths of the token and the root certificate are relative.
WORKDIR /
ENTRYPOINT ["/usr/bin/culvert"]
