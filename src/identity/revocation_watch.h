// Follows the revocation lists at CRL_PATH.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/pinned.h"
#include "control/file_watch.h"
#include "control/scheduler.h"
#include "tls/x509/revocation.h"

namespace culvert::identity {

// A read can fail for a reason that passes with no change to the file, such as a lack of
// descriptors.
inline constexpr Duration kRevocationRetry = std::chrono::seconds(10);

// Returns null if the file is absent from a directory that is empty, as the optional volume of
// Istio's chart is until there is a list. Any other absence is taken for a mistake in the path.
[[nodiscard]] Result<std::shared_ptr<const tls::RevocationList>> ReadRevocations(
    const std::string& path);

struct RevocationStatus {
  std::string path;
  std::optional<std::size_t> revoked;  // It is empty until lists have been loaded.
  std::optional<Error> failure;        // Why the file, as it is now, is not in force.
};

// A file that is missing or malformed, at the start or later, leaves the last good lists in force,
// and is read again when it changes or after `retry`.
class RevocationWatch : Pinned {
 public:
  using OnLoad = std::move_only_function<void(const std::shared_ptr<const tls::RevocationList>&)>;

  // If the file is there, `on_load` is called before this returns.
  RevocationWatch(boost::asio::io_context& io, std::string path, OnLoad on_load,
                  Duration debounce = control::kFileDebounce, Duration retry = kRevocationRetry);

  // Returns whether the lists in force are those of the file as it is now.
  [[nodiscard]] bool current() const { return !status_.failure; }
  [[nodiscard]] const RevocationStatus& status() const { return status_; }

 private:
  void Load();

  RevocationStatus status_;
  OnLoad on_load_;
  Duration retry_;
  std::unique_ptr<control::Scheduler> scheduler_;
  std::unique_ptr<control::Pending> retry_timer_;
  std::unique_ptr<control::Pending> watch_;
};

}  // namespace culvert::identity
