#include "control/file_watch.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <filesystem>
#include <set>
#include <utility>

#include "base/bytes.h"

namespace culvert::control {
namespace {

// Polling is used only while inotify cannot cover the path.
constexpr Duration kPollInterval = std::chrono::seconds(1);

constexpr std::uint32_t kDirectoryEvents =
    IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
constexpr std::uint32_t kFileEvents = IN_MODIFY | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF;

// A fingerprint changes whenever the content may have. It is all zeros for a missing file.
using Fingerprint = std::array<std::int64_t, 5>;

Fingerprint FingerprintOf(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
          status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

// Events only say when to look: the fingerprint decides, so the file's neighbours never count.
class FileWatch final : public Pending {
 public:
  FileWatch(boost::asio::io_context& io, std::string path, Duration debounce,
            std::move_only_function<void()> on_change)
      : scheduler_(MakeScheduler(io)),
        path_(std::move(path)),
        debounce_(debounce),
        on_change_(std::make_shared<Callback>(std::move(on_change))),
        inotify_(io) {
    if (const int fd = ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK); fd >= 0) {
      inotify_.assign(fd);
      AwaitEvents();
    }
    Rewatch();
    seen_ = FingerprintOf(path_);
  }

 private:
  using Callback = std::move_only_function<void()>;

  void AwaitEvents() {
    inotify_.async_read_some(boost::asio::buffer(events_),
                             [this, alive = std::weak_ptr(on_change_)](
                                 const boost::system::error_code& error, std::size_t) {
                               if (!alive.expired()) OnEvents(error);
                             });
  }

  void OnEvents(boost::system::error_code error) {
    if (error) {
      std::ignore = inotify_.close(error);  // Polling takes over.
    } else {
      AwaitEvents();
    }
    Look();
  }

  void Look() {
    Rewatch();
    const Fingerprint now = FingerprintOf(path_);
    if (std::exchange(seen_, now) == now) return;
    debounce_timer_ = scheduler_->After(debounce_, [on_change = on_change_] { (*on_change)(); });
  }

  // What the path leads to may have changed, and with it the inodes to watch.
  void Rewatch() {
    std::set<int> watches;
    const auto watch = [&](const std::filesystem::path& target, std::uint32_t events) {
      const int id = ::inotify_add_watch(inotify_.native_handle(),
                                         target.empty() ? "." : target.c_str(), events);
      if (id >= 0) watches.insert(id);
      return id >= 0;
    };
    std::error_code ignored;
    bool covered = watch(path_.parent_path(), kDirectoryEvents);
    if (std::filesystem::exists(std::filesystem::symlink_status(path_, ignored))) {
      covered = watch(path_, kFileEvents) && covered;
    }
    for (auto above = path_.parent_path(); above.has_relative_path(); above = above.parent_path()) {
      if (std::filesystem::is_symlink(above, ignored)) {
        covered = watch(above.parent_path(), kDirectoryEvents) && covered;
      }
    }
    for (const int id : std::exchange(watches_, watches)) {
      if (!watches.contains(id)) ::inotify_rm_watch(inotify_.native_handle(), id);
    }
    poll_timer_ = covered ? nullptr : scheduler_->After(kPollInterval, [this] { Look(); });
  }

  std::unique_ptr<Scheduler> scheduler_;
  std::filesystem::path path_;
  Duration debounce_;
  std::shared_ptr<Callback> on_change_;  // It is shared because it may destroy this object.
  std::array<char, kKiB> events_{};
  boost::asio::posix::stream_descriptor inotify_;
  std::set<int> watches_;
  Fingerprint seen_{};
  std::unique_ptr<Pending> debounce_timer_;
  std::unique_ptr<Pending> poll_timer_;
};

}  // namespace

std::unique_ptr<Pending> WatchFile(boost::asio::io_context& io, std::string path, Duration debounce,
                                   std::move_only_function<void()> on_change) {
  return std::make_unique<FileWatch>(io, std::move(path), debounce, std::move(on_change));
}

}  // namespace culvert::control
