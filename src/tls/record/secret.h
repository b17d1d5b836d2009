// Key material that does not outlive its owner.
#pragma once

#include <openssl/crypto.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace culvert::tls {

// The destructor wipes the bytes.
template <std::size_t Size>
struct Secret {
  Secret() = default;
  Secret(const Secret&) = default;
  Secret(Secret&&) noexcept = default;
  Secret& operator=(const Secret&) = default;
  Secret& operator=(Secret&&) noexcept = default;
  ~Secret() { OPENSSL_cleanse(bytes.data(), Size); }

  std::array<std::uint8_t, Size> bytes{};
};

inline constexpr std::size_t kMaxSecretBytes = 48;  // SHA-384's output.

}  // namespace culvert::tls
