// Where a redirected datagram was going. UDP has no socket option for that, so this asks the
// pod's connection tracking.
#pragma once

#include <optional>

#include "base/address.h"
#include "base/error.h"
#include "base/unique_fd.h"
#include "inpod/pod.h"

namespace culvert::dns {

class Conntrack {
 public:
  explicit Conntrack(const inpod::Pod& pod) : pod_(pod) {}

  // For a datagram from `client` that arrived at `local`. Nothing if it is not tracked, or if the
  // kernel will not say, which is logged. Never waits: the kernel answers within the request.
  [[nodiscard]] std::optional<SocketAddress> OriginalDestination(const SocketAddress& client,
                                                                 const SocketAddress& local);

 private:
  [[nodiscard]] Result<SocketAddress> Ask(const SocketAddress& client, const SocketAddress& local);

  const inpod::Pod& pod_;
  UniqueFd socket_;  // Opened on first use.
  bool unavailable_ = false;
};

}  // namespace culvert::dns
