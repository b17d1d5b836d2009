// Finds the original destination of a redirected datagram. UDP has no socket option for that, so
// this asks the pod's connection tracking.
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

  // Looks up a datagram from `client` that arrived at `local`. Returns nullopt if it is not
  // tracked, or if the kernel refuses, which is logged. It never blocks, because the kernel answers
  // within the request.
  [[nodiscard]] std::optional<SocketAddress> OriginalDestination(const SocketAddress& client,
                                                                 const SocketAddress& local);

 private:
  [[nodiscard]] Result<SocketAddress> Ask(const SocketAddress& client, const SocketAddress& local);

  const inpod::Pod& pod_;
  UniqueFd socket_;  // It is opened on first use.
  bool unavailable_ = false;
};

}  // namespace culvert::dns
