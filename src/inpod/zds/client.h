// The connection to the CNI node agent.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/pinned.h"
#include "base/time.h"
#include "inpod/zds/pod_registry.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace culvert::inpod {

// No pod can start on the node while we are away, and trying a local socket costs next to nothing.
inline constexpr Duration kMaxReconnectWait = std::chrono::seconds(1);
inline constexpr Duration kPodRetryInterval = std::chrono::seconds(1);

// Connects, feeds `registry` and reconnects, from construction to destruction, on `io`'s thread.
// Pods outlive it.
class ZdsClient : Pinned {
 public:
  ZdsClient(boost::asio::io_context& io, std::string socket_path, PodRegistry& registry);
  ~ZdsClient();

  // Returns whether the client is connected and has the whole snapshot. A pod that cannot start
  // does not count against it.
  [[nodiscard]] bool synced() const;

 private:
  class Connection;

  std::shared_ptr<Connection> connection_;
};

}  // namespace culvert::inpod
