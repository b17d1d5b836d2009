// The sockets on which a pod's redirected traffic arrives.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/ports.h"
#include "base/unique_fd.h"
#include "inpod/pod.h"
#include "inpod/sockets.h"

namespace culvert::inpod {

// This decides whether inbound connections reach the application from the client's own address.
enum class OriginalSource : std::uint8_t { kOff, kTry, kRequired };

struct DnsEndpoint {
  std::optional<IpAddress> ip;  // If unset, each loopback address of the pod is used.
  std::uint16_t port = kDnsPort;
};

// A listener is opened for each port that is set. Port 0 lets the kernel choose, for tests.
struct ListenerOptions {
  std::optional<std::uint16_t> outbound_port = kOutboundPort;
  std::optional<std::uint16_t> plaintext_port = kPlaintextPort;
  std::optional<std::uint16_t> hbone_port = kHbonePort;
  std::optional<std::uint16_t> socks5_port;
  std::optional<DnsEndpoint> dns;
  bool ipv6 = true;
  bool reuse_port = true;
  OriginalSource original_source = OriginalSource::kTry;
  SocketOptions socket;
};

// These sockets are non-blocking and listening. What was not asked for is empty. Sockets accepted
// from these need no further set-up.
struct Listeners {
  UniqueFd outbound;
  UniqueFd plaintext;
  UniqueFd hbone;
  std::vector<UniqueFd> socks5;  // These three have one socket for each loopback address.
  std::vector<UniqueFd> dns_udp;
  std::vector<UniqueFd> dns_tcp;
  bool transparent = false;  // Inbound dials should keep the client's address.

  [[nodiscard]] std::vector<int> All() const;
  // Returns second descriptors for the same sockets.
  [[nodiscard]] Result<Listeners> Duplicate() const;
};

// These are another process's listeners in the same namespace. A call that is given them takes the
// one with the type and address that it needs, in place of binding, and leaves the rest.
using Inherited = std::vector<UniqueFd>;

[[nodiscard]] Result<UniqueFd> Duplicate(int fd);

// Opens all of the listeners or none. A pod without IPv6 gets IPv4 listeners.
[[nodiscard]] Result<Listeners> OpenListeners(const Pod& pod, const ListenerOptions& options,
                                              Inherited* inherited = nullptr);

// The first opens one TCP listener for all addresses, and the second one for each loopback address.
// Of `options`, these read only `ipv6`, `reuse_port` and `socket`.
[[nodiscard]] Result<UniqueFd> ListenOnWildcard(const Pod& pod, std::uint16_t port,
                                                const ListenerOptions& options,
                                                Inherited* inherited = nullptr);
[[nodiscard]] Result<std::vector<UniqueFd>> ListenOnLoopback(const Pod& pod, std::uint16_t port,
                                                             const ListenerOptions& options,
                                                             Inherited* inherited = nullptr);

}  // namespace culvert::inpod
