// Setting up the TCP sockets that carry traffic, and reading their addresses.
#pragma once

#include <chrono>
#include <optional>

#include "base/address.h"
#include "base/error.h"
#include "base/unique_fd.h"
#include "inpod/pod.h"

namespace culvert::inpod {

struct SocketOptions {
  bool keepalive = true;
  std::chrono::seconds keepalive_time{180};
  std::chrono::seconds keepalive_interval{180};
  int keepalive_retries = 9;
  std::chrono::milliseconds user_timeout{0};  // TCP_USER_TIMEOUT; 0 leaves the kernel's.
};

// The kernel queues no more than this unsent on one socket. Without the limit a slow reader parks
// megabytes there, ahead of everything else on a shared tunnel.
inline constexpr int kUnsentLimitBytes = 128 * 1024;

// Sets no-delay, urgent bytes in line, the unsent limit and `options`. Accepted sockets inherit all
// from their listener.
[[nodiscard]] Result<> ConfigureTcp(int fd, const SocketOptions& options);

// Makes closing the socket a reset, so that the death of this process never looks like a clean end.
// Accepted sockets inherit it.
[[nodiscard]] Result<> ResetOnClose(int fd);

// Tunes a socket whose peer is in the same pod. Accepted sockets inherit it.
void ConfigurePodLocal(int fd);

// Tunes a tunnel's socket, which many connections share. Accepted sockets inherit it.
void ConfigureTunnel(int fd);

// Returns a configured TCP socket in `pod` that resets on closing, ready for connect() to
// `destination`.
//
// With `original_source` the server sees that IP as its client, unless it is the destination's own
// or of the other family; if the kernel refuses, that is logged and the pod's address is used.
// Its port is the client's own port if the client dialled `destination` itself (inbound
// plaintext), and 0 if it came through a tunnel. A direct client's connection gets the pod's
// onward zone, or else a port that the client is unlikely to use. Should connect() say
// EADDRNOTAVAIL, because that one is taken, dial again with
// StandInPort() of the last port given, and in the end with port 0.
[[nodiscard]] Result<UniqueFd> DialSocket(
    const Pod& pod, const SocketAddress& destination, const SocketOptions& options,
    const std::optional<SocketAddress>& original_source = std::nullopt);

// Returns the source port for dialling on behalf of a direct client that uses `client_port`. Zero
// means any port. It is privileged only if the client's is.
[[nodiscard]] std::uint16_t StandInPort(std::uint16_t client_port);

// Returns where a redirected connection was going, or its local address if it was not redirected.
[[nodiscard]] Result<SocketAddress> OriginalDestination(int fd, Family peer_family);
[[nodiscard]] Result<SocketAddress> LocalAddress(int fd);
[[nodiscard]] Result<SocketAddress> PeerAddress(int fd);

}  // namespace culvert::inpod
