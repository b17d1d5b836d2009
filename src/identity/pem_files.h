// One identity's certificate from files that something else keeps fresh.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/error.h"
#include "control/file_watch.h"
#include "identity/source.h"
#include "tls/handshake/policy.h"

namespace culvert::identity {

// The limit has room for several hundred certificates.
inline constexpr std::size_t kMaxPemFileBytes = 4 * kMiB;

struct PemFiles {
  std::string chain;  // The leaf and its intermediates, in any order.
  std::string key;
  std::string roots;  // The roots that peers are verified against.
};

[[nodiscard]] Result<tls::PrivateKey> ReadKeyFile(const std::string& path);
// Reads the files once. It verifies neither the dates nor the leaf's path.
[[nodiscard]] CredentialsResult ReadPemFiles(const PemFiles& files, const tls::Policy& policy);

// Fails unless the files can be read now. Later they may be replaced in any order: the last set
// that fitted together stays in use meanwhile.
[[nodiscard]] Result<std::unique_ptr<Source>> WatchPemFiles(
    boost::asio::io_context& io, PemFiles files, const tls::Policy& policy,
    Duration debounce = control::kFileDebounce);

}  // namespace culvert::identity
