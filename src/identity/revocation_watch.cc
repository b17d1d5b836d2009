#include "identity/revocation_watch.h"

#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/bytes.h"
#include "base/log.h"
#include "base/read_file.h"

namespace culvert::identity {
namespace {

// The limit holds about a quarter of a million serial numbers. A ConfigMap holds 1 MiB.
constexpr std::size_t kMaxRevocationFileBytes = 16 * kMiB;

// Kubernetes keeps entries of its own in a volume, whose names start with two dots.
bool IsInEmptyDirectory(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::directory_iterator entry(file.parent_path() / ".", error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("..")) return false;
  }
  return !error;
}

}  // namespace

Result<std::shared_ptr<const tls::RevocationList>> ReadRevocations(const std::string& path) {
  const Result<std::string> content = ReadFile(path, kMaxRevocationFileBytes);
  if (!content) {
    if (content.error().code == ENOENT && IsInEmptyDirectory(path)) return nullptr;
    return std::unexpected(content.error());
  }
  auto list = tls::RevocationList::Parse(*content);
  if (!list) return FailWith(path, list.error());
  return list;
}

RevocationWatch::RevocationWatch(boost::asio::io_context& io, std::string path, OnLoad on_load,
                                 Duration debounce, Duration retry)
    : status_{.path = std::move(path)},
      on_load_(std::move(on_load)),
      retry_(retry),
      scheduler_(control::MakeScheduler(io)),
      watch_(control::WatchFile(io, status_.path, debounce, [this] { Load(); })) {
  Load();
}

void RevocationWatch::Load() {
  auto list = ReadRevocations(status_.path);
  if (list && !*list && status_.revoked) list = FailErrno("cannot read " + status_.path, ENOENT);
  // An absence is looked at again too: a file of another name may come.
  retry_timer_ = list && *list ? nullptr : scheduler_->After(retry_, [this] { Load(); });
  if (!list) {
    if (!status_.failure || status_.failure->message != list.error().message) {
      log::Error(log::kIdentity, "revocations are not up to date: {}", list.error().message);
    }
    status_.failure = list.error();
    return;
  }
  status_.failure.reset();
  if (!*list) return;
  status_.revoked = (*list)->size();
  log::Info(log::kIdentity, "{} revokes {} certificates", status_.path, *status_.revoked);
  on_load_(*list);
}

}  // namespace culvert::identity
