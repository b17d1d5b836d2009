// The listeners of the cluster, and the redirection rules that decide which one a dial reaches.
#pragma once

#include <cstdint>
#include <map>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "inpod/listeners.h"
#include "tests/simulation/environment.h"

namespace culvert::simulation {

// It keeps a descriptor of every listener, so a pod's ports stay open between two proxies.
class Fabric : Pinned {
 public:
  explicit Fabric(Environment& environment);

  // Returns a listener's descriptor, which the fabric owns.
  int Listen(const SocketAddress& address);
  // Returns new descriptors of the listeners on which a proxy serves `pod`.
  [[nodiscard]] inpod::Listeners ListenersOf(const IpAddress& pod, test::ProcessId process);
  // Tells whether the socket carries a tunnel, the gateway's inner ones included.
  [[nodiscard]] static bool IsTunnel(const test::SimSocket& socket);

 private:
  [[nodiscard]] test::SimNetwork::Route Route(const test::SimSocket& from,
                                              const SocketAddress& destination);
  [[nodiscard]] test::SimNetwork::Route To(const SocketAddress& listener);
  [[nodiscard]] bool IsPod(const IpAddress& ip) const;

  Environment& environment_;
  std::map<SocketAddress, UniqueFd> listeners_;
};

}  // namespace culvert::simulation
