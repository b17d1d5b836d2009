#include "io/acceptor.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "base/log.h"

namespace culvert::io {
namespace {

// So that one pod's flood of connections leaves the turn to others too.
constexpr int kAcceptsPerTurn = 32;
// More than any listen queue holds.
constexpr int kLongestQueue = 1 << 16;
// Out of descriptors, the listener stays readable: without a rest, the loop would spin.
constexpr Duration kRestWhenStarved = std::chrono::milliseconds(50);

}  // namespace

Acceptor::Acceptor(Loop& loop, UniqueFd listener, Callback on_accept)
    : on_accept_(std::move(on_accept)),
      watch_(Watch::Start(loop, std::move(listener), [this, &loop] {
        for (int count = 0; count < kAcceptsPerTurn; ++count) {
          if (!AcceptOne() || loop.has_messages()) break;
        }
      })) {}

void Acceptor::AcceptQueued() {
  for (int count = 0; count < kLongestQueue; ++count) {
    if (!AcceptOne()) break;
  }
}

bool Acceptor::AcceptOne() {
  RawSocketAddress raw;
  UniqueFd socket(accept4(watch_->fd(), raw.get(), &raw.length, SOCK_NONBLOCK | SOCK_CLOEXEC));
  const int error = socket ? 0 : errno;
  if (error == EAGAIN) {
    starved_ = false;
    return false;
  }
  if (error == ECONNABORTED || error == EINTR) return true;
  if (error != 0) {
    if (!std::exchange(starved_, true)) {
      log::Warn(log::kProxy, "cannot accept connections for now: {}", ErrnoText(error));
    }
    watch_->Rest(kRestWhenStarved);
    return false;
  }
  if (const auto peer = SocketAddress::FromRaw(raw)) on_accept_(std::move(socket), *peer);
  return true;
}

}  // namespace culvert::io
