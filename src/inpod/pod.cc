#include "inpod/pod.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "base/check.h"

namespace culvert::inpod {
namespace {

Result<UniqueFd> OpenOwnNamespace() {
  UniqueFd fd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  if (!fd) return FailErrno("open the proxy's own network namespace", errno);
  return fd;
}

// Threads leave this namespace only inside UnmarkedSocket(), so the first caller can open it.
const Result<UniqueFd>& HomeNamespace() {
  static const Result<UniqueFd> kHome = OpenOwnNamespace();
  return kHome;
}

Result<UniqueFd> MakeSocket(int domain, int type, int protocol) {
  UniqueFd fd(::socket(domain, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol));
  if (!fd) return FailErrno("create socket", errno);
  return fd;
}

}  // namespace

Pod::Pod(PodInfo info, UniqueFd netns, std::uint32_t mark, const Network& network)
    : info_(std::move(info)), netns_(std::move(netns)), mark_(mark), network_(&network) {}

bool Pod::HasNamespace(int netns) const {
  struct stat ours{};
  struct stat theirs{};
  return ::fstat(netns_.get(), &ours) == 0 && ::fstat(netns, &theirs) == 0 &&
         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

Result<UniqueFd> Pod::Socket(int domain, int type, int protocol) const {
  Result<UniqueFd> fd = UnmarkedSocket(domain, type, protocol);
  if (fd && mark_ != 0 && ::setsockopt(fd->get(), SOL_SOCKET, SO_MARK, &mark_, sizeof(mark_)) < 0) {
    return FailErrno("set SO_MARK", errno);
  }
  return fd;
}

Result<UniqueFd> Pod::UnmarkedSocket(int domain, int type, int protocol) const {
  if (!netns_) return MakeSocket(domain, type, protocol);
  const Result<UniqueFd>& home = HomeNamespace();
  if (!home) return std::unexpected(home.error());
  if (::setns(netns_.get(), CLONE_NEWNET) < 0) return FailErrno("enter network namespace", errno);
  Result<UniqueFd> fd = MakeSocket(domain, type, protocol);
  // A thread stranded in a pod would make the proxy's own sockets there.
  const bool returned_home = ::setns(home->get(), CLONE_NEWNET) == 0;
  CULVERT_CHECK(returned_home);
  return fd;
}

bool IsNetworkNamespace(int fd) {
  if (const int type = ::ioctl(fd, NS_GET_NSTYPE); type >= 0) return type == CLONE_NEWNET;
  // qemu-user does not pass that request on. No file's path begins like this.
  constexpr std::string_view kPrefix = "net:[";
  std::array<char, kPrefix.size()> start{};
  return ::readlink(fmt::format("/proc/self/fd/{}", fd).c_str(), start.data(), start.size()) > 0 &&
         std::string_view(start.data(), start.size()) == kPrefix;
}

Result<std::uint64_t> OwnNamespaceId() {
  const Result<UniqueFd> netns = OpenOwnNamespace();
  if (!netns) return std::unexpected(netns.error());
  struct stat status{};
  if (::fstat(netns->get(), &status) < 0) return FailErrno("identify a network namespace", errno);
  return status.st_ino;
}

Result<> CheckPrivileges(std::uint32_t mark) {
  Result<UniqueFd> netns = OpenOwnNamespace();
  if (!netns) return std::unexpected(netns.error());
  const Pod self({}, std::move(*netns), mark);
  if (const auto fd = self.UnmarkedSocket(AF_INET, SOCK_STREAM, 0); !fd) {
    return FailWith("serving pods needs CAP_SYS_ADMIN", fd.error());
  }
  if (const auto fd = self.Socket(Family::kV4, SOCK_STREAM); !fd) {
    return FailWith("marking packets needs CAP_NET_ADMIN", fd.error());
  }
  return {};
}

}  // namespace culvert::inpod
