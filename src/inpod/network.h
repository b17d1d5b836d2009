// The calls through which workers reach a pod's network. The simulation replaces them.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "base/address.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/unique_fd.h"

namespace culvert::inpod {

class Pod;
struct SocketOptions;

// The kind of peer decides how a socket is tuned.
enum class PeerKind : std::uint8_t { kPlain, kTunnel, kOwnApplication };

// These fields of the IP header are left to the kernel while they are zero.
struct IpOptions {
  std::uint8_t traffic_class = 0;  // The type of service, in IPv4.
  std::uint8_t hop_limit = 0;
};

struct DialRequest {
  SocketAddress destination;
  PeerKind peer = PeerKind::kPlain;
  std::optional<SocketAddress> original_source;  // DialSocket() explains it.
  // The socket is bound to this address of the pod's. If the port is privileged, so is the
  // socket's.
  std::optional<SocketAddress> own_source;
  IpOptions ip_options;
  // These are the two ends of the application's connection, if the socket carries only that one.
  std::optional<std::pair<SocketAddress, SocketAddress>> on_behalf_of;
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
  // Returns what the client of an outbound connection chose. Only the first call knows.
  [[nodiscard]] virtual IpOptions ReadIpOptions(int fd) const = 0;
  // Returns the source address that the pod's routes choose for the destination.
  [[nodiscard]] virtual std::optional<IpAddress> DefaultSource(
      const Pod& pod, const SocketAddress& destination) const = 0;
  // Tells whether an interface of the pod has the address.
  [[nodiscard]] virtual bool HasAddress(const Pod& pod, const IpAddress& ip) const = 0;
};

[[nodiscard]] const Network& KernelNetwork();

}  // namespace culvert::inpod
