# Values with which Istio's own ztunnel chart runs culvert:
#   helm upgrade ztunnel istio/ztunnel -n istio-system --reuse-values -f deploy/istio-values.yaml

# Where you pushed the image. With a "/" in the name, the chart ignores hub, tag and variant.
image: registry.example/culvert:0.2.0

env:
  # auto takes io_uring if the node allows it, and epoll if not.
  CULVERT_IO_ENGINE: auto
