// Notices when a file changes.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "base/time.h"
#include "control/scheduler.h"

namespace culvert::control {

// The delay is long enough for a writer to finish, and for files that belong together to be
// replaced together.
inline constexpr Duration kFileDebounce = std::chrono::seconds(1);

// Calls `on_change` on `io`'s thread once the file at `path` has been written, replaced, created or
// removed, and has then been left alone for `debounce`. Follows symbolic links, so it sees
// Kubernetes swap a mounted volume. While the directory is missing, or the kernel has no inotify
// watch to spare, it polls instead. Start watching before the first read, or a change can slip by.
[[nodiscard]] std::unique_ptr<Pending> WatchFile(boost::asio::io_context& io, std::string path,
                                                 Duration debounce,
                                                 std::move_only_function<void()> on_change);

}  // namespace culvert::control
