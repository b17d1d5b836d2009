// TLS alerts (RFC 8446, section 6).
#pragma once

#include <cstdint>

#include "base/error.h"

namespace culvert::tls {

// These are the alerts that we send or act on.
enum class Alert : std::uint8_t {
  kCloseNotify = 0,
  kUnexpectedMessage = 10,
  kBadRecordMac = 20,
  kRecordOverflow = 22,
  kIllegalParameter = 47,
  kDecodeError = 50,
  kInternalError = 80,
  kUserCanceled = 90,
};

// Returns the error for a fatal alert from the peer.
[[nodiscard]] std::unexpected<Error> FailPeerAlert(std::uint8_t description);

}  // namespace culvert::tls
