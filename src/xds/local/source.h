// Feeds the Store from the local YAML configuration.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "control/scheduler.h"
#include "mesh/record_keys.h"
#include "mesh/store.h"
#include "xds/local/config.h"
#include "xds/local/finished_file.h"

namespace culvert::xds {

// Only the control thread uses the source. It removes only records that it wrote, so an xDS client
// may feed the same Store.
class LocalSource : Pinned {
 public:
  explicit LocalSource(mesh::Store& store, LocalContext context = {})
      : store_(store), context_(std::move(context)) {}

  // Replaces what was loaded before, and publishes. After an error the Store is as it was.
  [[nodiscard]] Result<> LoadText(std::string_view yaml);
  // Does the same for a file, which is then loaded again whenever it changes. A later edit that
  // fails is logged, and the last good state stays. So it does while the file is half written.
  [[nodiscard]] Result<> LoadAndWatch(boost::asio::io_context& io, const std::string& path);

  // Returns the keys of the last good load.
  [[nodiscard]] const mesh::RecordKeys& written() const { return written_; }
  // Returns why the file as it is now was not loaded, or nullopt if it was.
  [[nodiscard]] const std::optional<Error>& reload_error() const { return reload_error_; }
  // Returns the warnings of the last good load.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void Reload();
  [[nodiscard]] Result<> LoadFile(Result<std::string> text);
  [[nodiscard]] Result<> Apply(Result<LocalConfig> config);

  mesh::Store& store_;
  const LocalContext context_;
  mesh::RecordKeys written_;
  std::vector<std::string> warnings_;
  std::optional<FinishedFile> file_;
  std::unique_ptr<control::Scheduler> scheduler_;
  std::unique_ptr<control::Pending> retry_;
  std::optional<Error> reload_error_;
  std::unique_ptr<control::Pending> watch_;
};

}  // namespace culvert::xds
