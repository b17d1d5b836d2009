// The server's side of SOCKS5 (RFC 1928): CONNECT, with no authentication.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "base/error.h"

namespace culvert::proxy {

enum class Socks5Code : std::uint8_t {
  kSucceeded = 0,
  kGeneralFailure = 1,
  kNotAllowed = 2,
  kHostUnreachable = 4,
  kConnectionRefused = 5,
  kCommandNotSupported = 7,
  kAddressTypeNotSupported = 8,
};

[[nodiscard]] std::vector<std::uint8_t> Socks5Reply(Socks5Code code);

// It asks for exactly the bytes that are its own, so none of the payload ever reaches it.
class Socks5Handshake {
 public:
  struct Target {
    std::variant<IpAddress, std::string> host;
    std::uint16_t port = 0;
  };
  struct Step {
    std::vector<std::uint8_t> reply;  // The caller sends this now.
    // The last step sets this. The caller sends the reply to a target.
    std::optional<Result<Target>> outcome;
  };

  // Returns the most that the next Feed() may be given, which is positive until the last step.
  [[nodiscard]] std::size_t wanted() const { return wanted_ - message_.size(); }
  [[nodiscard]] Step Feed(Bytes bytes);

 private:
  [[nodiscard]] Step ReadGreeting();
  [[nodiscard]] Step ReadRequest();
  // Tells whether the message is at least this long. If it is not, that length becomes the one
  // wanted.
  [[nodiscard]] bool Has(std::size_t size);

  std::vector<std::uint8_t> message_;
  std::size_t wanted_ = 1;
  bool greeted_ = false;
};

}  // namespace culvert::proxy
