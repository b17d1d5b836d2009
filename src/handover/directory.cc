#include "handover/directory.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "base/unix_socket.h"

namespace culvert::handover {
namespace {

constexpr std::string_view kNamePrefix = "culvert-";
constexpr std::string_view kNameSuffix = ".sock";
constexpr int kListenBacklog = 16;

Result<UniqueFd> OpenDirectory(const std::string& path) {
  UniqueFd fd(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!fd) return FailErrno(fmt::format("open {}", path), errno);
  return fd;
}

// The address goes through the directory's descriptor, because its own path may be too long.
Result<UniqueFd> UnixSocket(const UniqueFd& directory, const std::string& name, int flags,
                            int (*attach)(int, const sockaddr*, socklen_t)) {
  const std::optional<UnixAddress> address =
      UnixAddress::FromPath(fmt::format("/proc/self/fd/{}/{}", directory.get(), name));
  if (!address) return FailErrno(name, ENAMETOOLONG);
  UniqueFd fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  if (!fd) return FailErrno("create socket", errno);
  if (attach(fd.get(), address->get(), address->length) < 0) {
    return FailErrno(name, errno);
  }
  return fd;
}

}  // namespace

HandoverListener::HandoverListener(UniqueFd directory, std::string name, UniqueFd socket)
    : directory_(std::move(directory)), name_(std::move(name)), socket_(std::move(socket)) {}

HandoverListener::~HandoverListener() { Close(); }

// The socket gets its name last, so that nobody finds it open to all, or takes it for a dead one.
Result<std::unique_ptr<HandoverListener>> HandoverListener::Open(const std::string& directory) {
  Result<UniqueFd> place = OpenDirectory(directory);
  if (!place) return std::unexpected(place.error());
  std::uint64_t unique = 0;
  if (::getrandom(&unique, sizeof(unique), 0) != sizeof(unique))
    return FailErrno("getrandom", errno);
  std::string name = fmt::format("{}{:016x}{}", kNamePrefix, unique, kNameSuffix);
  const std::string draft = name + ".new";
  Result<UniqueFd> socket = UnixSocket(*place, draft, 0, ::bind);
  if (!socket) return FailWith(directory, socket.error());
  if (::fchmodat(place->get(), draft.c_str(), S_IRUSR | S_IWUSR, 0) < 0 ||
      ::listen(socket->get(), kListenBacklog) < 0 ||
      ::renameat(place->get(), draft.c_str(), place->get(), name.c_str()) < 0) {
    const int error = errno;
    ::unlinkat(place->get(), draft.c_str(), 0);
    return FailErrno(fmt::format("{}/{}", directory, name), error);
  }
  return std::unique_ptr<HandoverListener>(
      new HandoverListener(std::move(*place), std::move(name), std::move(*socket)));
}

Result<UnixTransport> HandoverListener::Accept(Duration reply_timeout) const {
  UniqueFd caller(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!caller) return FailErrno("accept", errno);
  return UnixTransport::Open(std::move(caller), reply_timeout);
}

void HandoverListener::Close() const {
  ::unlinkat(directory_.get(), name_.c_str(), 0);
  ::shutdown(socket_.get(), SHUT_RDWR);
}

std::vector<std::string> ListSockets(const std::string& directory) {
  namespace fs = std::filesystem;
  std::vector<std::pair<fs::file_time_type, std::string>> found;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code gone;
    if (name.starts_with(kNamePrefix) && name.ends_with(kNameSuffix) && entry->is_socket(gone)) {
      found.emplace_back(entry->last_write_time(gone), std::move(name));
    }
  }
  std::ranges::sort(found, std::greater());
  std::vector<std::string> names;
  names.reserve(found.size());
  for (auto& [time, name] : found) names.push_back(std::move(name));
  return names;
}

Result<UnixTransport> Connect(const SocketDirectory& directory, const std::string& name) {
  const Result<UniqueFd> place = OpenDirectory(directory.path);
  if (!place) return std::unexpected(place.error());
  Result<UniqueFd> socket = UnixSocket(*place, name, SOCK_NONBLOCK, ::connect);
  if (socket) return UnixTransport::Open(std::move(*socket), directory.reply_timeout);
  if (socket.error().code == ECONNREFUSED) ::unlinkat(place->get(), name.c_str(), 0);
  return std::unexpected(socket.error());
}

}  // namespace culvert::handover
