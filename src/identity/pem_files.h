// One identity's certificate from files that something else keeps fresh.
#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "control/file_watch.h"
#include "identity/source.h"
#include "tls/handshake/policy.h"

namespace culvert::identity {

struct PemFiles {
  std::string chain;  // The leaf, then its intermediates.
  std::string key;
  std::string roots;  // The roots that peers are verified against.
};

// Fails unless the files are usable now. Later they may be replaced in any order: the last set that
// fitted together stays in use meanwhile.
[[nodiscard]] Result<std::unique_ptr<Source>> WatchPemFiles(
    boost::asio::io_context& io, PemFiles files, const tls::Policy& policy,
    Duration debounce = control::kFileDebounce);

}  // namespace culvert::identity
