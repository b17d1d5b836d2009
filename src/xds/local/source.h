// Feeds the Store from the local YAML configuration.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/pinned.h"
#include "control/scheduler.h"
#include "mesh/record_keys.h"
#include "mesh/store.h"
#include "xds/local/config.h"

namespace culvert::xds {

// Belongs to the control thread. It removes only records that it wrote, so an xDS client may feed
// the same Store.
class LocalSource : Pinned {
 public:
  explicit LocalSource(mesh::Store& store) : store_(store) {}

  // Replaces what was loaded before, and publishes. After an error the Store is as it was.
  [[nodiscard]] Result<> LoadText(std::string_view yaml);
  // The same for a file, which is then loaded again whenever it changes. A later edit that fails
  // is logged, and the last good state stays.
  [[nodiscard]] Result<> LoadAndWatch(boost::asio::io_context& io, const std::string& path);

  // What the last good load held.
  [[nodiscard]] const mesh::RecordKeys& written() const { return written_; }
  // Why the file as it is now was not loaded; empty if it was.
  [[nodiscard]] const std::optional<Error>& reload_error() const { return reload_error_; }
  [[nodiscard]] std::uint64_t failed_reloads() const { return failed_reloads_; }

 private:
  void Reload(const std::string& path);
  [[nodiscard]] Result<> Apply(Result<LocalConfig> config);

  mesh::Store& store_;
  mesh::RecordKeys written_;
  std::optional<Error> reload_error_;
  std::uint64_t failed_reloads_ = 0;
  std::unique_ptr<control::Pending> watch_;
};

}  // namespace culvert::xds
