// Makes OpenSSL deterministic, and fails the test if a nonce encrypts twice under one key.
#pragma once

#include <cstddef>
#include <cstdint>

namespace culvert::simulation {

// Seeds OpenSSL's randomness, and forgets the nonces that were used. A signature's length depends
// on that randomness, and each length steers what the engines do next.
void ResetCrypto(std::uint64_t seed);

// Returns how many TLS records have been encrypted since the reset.
[[nodiscard]] std::size_t EncryptedRecords();

}  // namespace culvert::simulation
