// Follows the revocation lists at CRL_PATH.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "base/pinned.h"
#include "control/file_watch.h"
#include "control/scheduler.h"
#include "tls/handshake/credentials.h"
#include "tls/x509/revocation.h"

namespace culvert::identity {

// A read can fail for a reason that passes with no change to the file, such as a lack of
// descriptors.
inline constexpr Duration kRevocationRetry = std::chrono::seconds(10);

// A file that is missing or malformed, at the start or later, leaves the last good lists in force,
// and is read again when it changes or after `retry`.
class RevocationWatch : Pinned {
 public:
  using OnLoad = std::move_only_function<void(const std::shared_ptr<const tls::RevocationList>&)>;

  // If the file is there, `on_load` is called before this returns.
  RevocationWatch(boost::asio::io_context& io, std::string path, OnLoad on_load,
                  Duration debounce = control::kFileDebounce, Duration retry = kRevocationRetry);

  // Returns whether the lists in force are those of the file as it is now.
  [[nodiscard]] bool current() const { return current_; }

 private:
  void Load();

  std::string path_;
  OnLoad on_load_;
  Duration retry_;
  std::unique_ptr<control::Scheduler> scheduler_;
  std::unique_ptr<control::Pending> retry_timer_;
  std::unique_ptr<control::Pending> watch_;
  std::string logged_failure_;
  bool ever_loaded_ = false;
  bool current_ = false;
};

// Fails, naming the certificate, if our own leaf or one of its intermediates is on the list.
[[nodiscard]] Result<> CheckNotRevoked(const tls::Credentials& own,
                                       const tls::RevocationList& list);

}  // namespace culvert::identity
