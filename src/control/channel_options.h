// How to reach a control-plane server, and what to tell it about ourselves.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/time.h"
#include "tls/handshake/policy.h"

namespace culvert::control {

inline constexpr std::string_view kDefaultRoots = "./var/run/secrets/istio/root-cert.pem";
inline constexpr std::string_view kDefaultToken = "./var/run/secrets/tokens/istio-token";
inline constexpr std::string_view kSystemRoots = "SYSTEM";

struct ServerAddress {
  std::string host;  // A name or an IP address, without brackets.
  std::uint16_t port = 0;

  // Parses "host:port" or "[::1]:port", with or without "https://". The default port is 443.
  [[nodiscard]] static Result<ServerAddress> Parse(std::string_view text);
  [[nodiscard]] std::string ToString() const;
};

using Header = std::pair<std::string, std::string>;

// Fails, without quoting the value, unless gRPC can carry the header. Names are in lower case.
[[nodiscard]] Result<> CheckHeader(const Header& header);

// Returns the file that a *_ROOT_CA setting names, if it names one.
[[nodiscard]] std::optional<std::string> RootsPath(std::string_view roots);

struct ChannelOptions {
  ServerAddress server;      // XDS_ADDRESS, CA_ADDRESS.
  std::string alt_hostname;  // ALT_*_HOSTNAME: a second name that the server may prove.
  // *_ROOT_CA is "SYSTEM", PEM text, or a path that is read for each connection.
  std::string roots{kDefaultRoots};
  // AUTH_TOKEN is a path that is read for each call, or the token itself, or empty for none. Only
  // the default path may be missing.
  std::string token{kDefaultToken};
  std::string cluster_id = "Kubernetes";  // It is sent beside the token.
  std::vector<Header> headers;            // *_HEADER_<N>.
  tls::Policy tls_policy;
  // A dedicated proxy's own connections carry its packet mark, or its rules would capture them.
  std::uint32_t mark = 0;
  // If set, the server is at this path and speaks no TLS; `server` and `roots` are then unused.
  std::string unix_socket;

  // A whole mesh arrives as one xDS response. A channel to a CA needs far less.
  std::size_t max_message_bytes = 200 * kMiB;
  // The system's resolver waits 5 s on a dead nameserver for each of its search domains.
  Duration lookup_timeout = std::chrono::seconds(40);
  // The timeout covers TCP and TLS together.
  Duration connect_timeout = std::chrono::seconds(5);
  // istiod drops a client that pings more often than every 15 s. Zero disables pings.
  Duration ping_interval = std::chrono::seconds(30);
  Duration ping_timeout = std::chrono::seconds(10);
};

}  // namespace culvert::control
