#include "io/splice_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "base/check.h"
#include "base/signal_mask.h"

namespace culvert::io {
namespace {

// Unlike a send, splice() is interrupted by a pending signal even when it would not have to wait.
ssize_t Splice(int from, int to, std::size_t limit) {
  ssize_t count = 0;
  do {
    count = splice(from, nullptr, to, nullptr, limit, SPLICE_F_NONBLOCK);
  } while (count < 0 && errno == EINTR);
  return count < 0 ? -errno : count;
}

}  // namespace

Forwarded SplicePipe::Forward(int from, int to, std::size_t limit, ByteQueue& overflow) {
  if (!usable() && !Open()) return {-EAGAIN};
  const ssize_t received = Splice(from, write_end_.get(), limit);
  if (received <= 0) return {static_cast<int>(received)};
  const auto size = static_cast<std::size_t>(received);
  const ssize_t sent = Splice(read_end_.get(), to, size);
  const int send_error = sent < 0 && sent != -EAGAIN ? static_cast<int>(-sent) : 0;
  Empty(size - static_cast<std::size_t>(std::max<ssize_t>(sent, 0)), overflow);
  return {static_cast<int>(received), send_error};
}

bool SplicePipe::Open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return false;
  read_end_.Reset(ends[0]);
  write_end_.Reset(ends[1]);
  // A pipe counts fragments, however small. If it cannot grow, calls merely move less.
  fcntl(read_end_.get(), F_SETPIPE_SZ, static_cast<int>(kMiB));
  // splice() has no MSG_NOSIGNAL.
  MaskSignals(SIG_BLOCK, {SIGPIPE});
  return true;
}

void SplicePipe::Empty(std::size_t bytes, ByteQueue& into) {
  while (bytes > 0) {
    const MutableBytes space = into.Reserve(std::min(bytes, ByteQueue::kMaxReserveBytes));
    const ssize_t count = read(read_end_.get(), space.data(), std::min(bytes, space.size()));
    // Anything left behind would reach another connection.
    CULVERT_CHECK(count > 0);
    into.Commit(static_cast<std::size_t>(count));
    bytes -= static_cast<std::size_t>(count);
  }
}

}  // namespace culvert::io
