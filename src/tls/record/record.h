// The framing of TLS 1.3 records (RFC 8446, section 5).
#pragma once

#include <cstddef>
#include <cstdint>

#include "tls/record/stream.h"

namespace culvert::tls {

enum class ContentType : std::uint8_t { kAlert = 21, kHandshake = 22, kApplicationData = 23 };
enum class HandshakeType : std::uint8_t { kNewSessionTicket = 4, kKeyUpdate = 24 };

inline constexpr std::size_t kHeaderBytes = 5;
inline constexpr std::size_t kTagBytes = 16;
// Encryption adds the header, the content type and the tag to the plaintext.
inline constexpr std::size_t kRecordOverheadBytes = kHeaderBytes + 1 + kTagBytes;
// Padding counts against the plaintext's limit, so with AES-GCM no valid record is larger.
inline constexpr std::size_t kMaxRecordBytes = kMaxPlaintextBytes + kRecordOverheadBytes;
static_assert(kMaxRecordBytes == kMaxReserveBytes);

}  // namespace culvert::tls
