// The calls through which workers reach a pod's network. The simulation replaces them.
#pragma once

#include <cstdint>
#include <optional>

#include "base/address.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/unique_fd.h"

namespace culvert::inpod {

class Pod;
struct SocketOptions;

// The kind of peer decides how a socket is tuned.
enum class PeerKind : std::uint8_t { kPlain, kTunnel, kOwnApplication };

struct DialRequest {
  SocketAddress destination;
  PeerKind peer = PeerKind::kPlain;
  std::optional<SocketAddress> original_source;  // DialSocket() explains it.
};

// Any thread may call it.
class Network : Pinned {
 public:
  virtual ~Network() = default;

  // Returns a socket in the pod that resets on closing, and is ready for io::Engine::Connect().
  [[nodiscard]] virtual Result<UniqueFd> OpenSocket(const Pod& pod, const SocketOptions& options,
                                                    const DialRequest& request) const = 0;
  // Returns where a redirected connection was going, or else its local address.
  [[nodiscard]] virtual Result<SocketAddress> OriginalDestination(int fd,
                                                                  Family peer_family) const = 0;
  [[nodiscard]] virtual Result<SocketAddress> LocalAddress(int fd) const = 0;
  // Tells whether an interface of the pod has the address.
  [[nodiscard]] virtual bool HasAddress(const Pod& pod, const IpAddress& ip) const = 0;
};

[[nodiscard]] const Network& KernelNetwork();

}  // namespace culvert::inpod
