#include "app/process/service_manager.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/unique_fd.h"
#include "base/unix_socket.h"

namespace culvert::app {

Result<> NotifyServiceManager(std::string_view message) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr || *name == '\0') return {};
  std::string path(name);
  if (path.starts_with('@')) path[0] = '\0';
  const std::optional<UnixAddress> address = UnixAddress::FromPath(path);
  if (!address) return Fail("NOTIFY_SOCKET is too long");
  const UniqueFd fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (fd &&
      ::sendto(fd.get(), message.data(), message.size(), 0, address->get(), address->length) >= 0) {
    return {};
  }
  const int cause = errno;
  return FailErrno(fmt::format("NOTIFY_SOCKET={}", name), cause);
}

}  // namespace culvert::app
