// The request and the response that open a stream.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/address.h"
#include "base/failure.h"
#include "base/random.h"

namespace culvert::hbone {

// An empty field stands for an absent header. A received request is the peer's unvalidated text.
struct Request {
  std::string method = "CONNECT";
  std::string authority;
  std::string baggage;
  std::string forwarded;
  std::string traceparent;
  std::string forwarded_network;

  // Takes one received header line. Unknown ones are skipped.
  void Add(std::string_view name, std::string_view value);
};

struct Response {
  std::uint16_t status = 0;
  std::string baggage;
  std::string proxy_status;  // RFC 9209: why a request was refused.
  bool malformed = false;    // By RFC 9113, section 8.2 or 8.3.

  void Add(std::string_view name, std::string_view value);
  // Any 2xx opens the stream (RFC 9110, section 9.3.6).
  [[nodiscard]] bool successful() const { return status / 100 == 2; }
  // Describes any other final status.
  [[nodiscard]] Failure ToFailure() const;
};

[[nodiscard]] std::string FormatForwarded(const SocketAddress& client, std::string_view host);
// Returns the first `host` parameter without its quotes, or an empty text.
[[nodiscard]] std::string_view ForwardedHost(std::string_view forwarded);

[[nodiscard]] std::string NewTraceparent(Random& random);

// `error_type` is one of RFC 9209's, such as "connection_refused".
[[nodiscard]] std::string FormatProxyStatus(std::string_view error_type);

}  // namespace culvert::hbone
