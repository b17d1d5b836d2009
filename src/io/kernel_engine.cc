#include "io/kernel_engine.h"

#include <fcntl.h>
#include <linux/sock_diag.h>
#include <linux/socket.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/check.h"

namespace culvert::io {
namespace {

int CountOrErrno(ssize_t count) { return count < 0 ? -errno : static_cast<int>(count); }

// A fast connection may have this much unsent in the kernel, so that pacing seldom leaves it full.
constexpr int kLargeUnsentBytes = 2 * kMiB;
// This is enough to overflow a full socket. Sending that is how we wait for room.
constexpr int kProbeBytes = 16 * kKiB;

// This is TCP_CLOSE. The C library's header has that name, but its tcp_info lacks the newer fields.
constexpr std::uint8_t kClosedState = 7;

// Returns that of a closed connection if the kernel refuses.
tcp_info InfoOf(const Descriptor& socket) {
  tcp_info info{.tcpi_state = kClosedState};
  socklen_t length = sizeof(info);
  getsockopt(socket.fd(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return info;
}

// What a splice overfills must be copied out and in again, which costs more than asking first.
std::size_t RoomIn(const Descriptor& socket) {
  int unsent = 0;
  ioctl(socket.fd(), SIOCOUTQNSD, &unsent);
  return static_cast<std::size_t>(std::max(kLargeUnsentBytes - unsent, kProbeBytes));
}

}  // namespace

Mapping::Mapping(std::size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CULVERT_CHECK(memory != MAP_FAILED);
  // One touched byte must not cost a whole huge page.
  madvise(memory, size, MADV_NOHUGEPAGE);
  bytes_ = {static_cast<std::uint8_t*>(memory), size};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

Result<Accepted, int> KernelEngine::Accept(Descriptor& listener) {
  RawSocketAddress raw;
  UniqueFd socket(accept4(listener.fd(), raw.get(), &raw.length, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) return std::unexpected(errno);
  const std::optional<SocketAddress> peer = SocketAddress::FromRaw(raw);
  if (!peer) return std::unexpected(ECONNABORTED);
  return Accepted{std::move(socket), *peer};
}

Result<UniqueFd> KernelEngine::Duplicate(const Descriptor& socket) {
  UniqueFd copy(fcntl(socket.fd(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return FailErrno("duplicate a socket", errno);
  return copy;
}

int KernelEngine::SendWhatFits(Descriptor& socket, ByteQueue& queue) {
  std::array<iovec, 4 * kMaxSendRuns> runs{};
  while (!queue.empty()) {
    const int sent = SendRuns(socket.fd(), {queue.Gather(runs)});
    if (sent <= 0) return sent == -EAGAIN ? 0 : -sent;
    queue.Drop(static_cast<std::size_t>(sent));
  }
  return 0;
}

Forwarded KernelEngine::Splice(Descriptor& from, Descriptor& to, std::size_t limit,
                               ByteQueue& overflow, bool& large_send_queue) {
  if (limit > kMaxReceiveBytes && !large_send_queue) {
    large_send_queue = true;
    LimitUnsent(to, kLargeUnsentBytes);
  }
  if (large_send_queue) limit = std::min(limit, RoomIn(to));
  return pipe_.Forward(from.fd(), to.fd(), limit, overflow);
}

bool KernelEngine::FoundNothing(const Forwarded& outcome) const {
  return outcome.received == -EAGAIN && pipe_.usable();
}

// It fails only on a connection that has already ended, which the other operations report.
void KernelEngine::ShutdownWrite(Descriptor& socket) { shutdown(socket.fd(), SHUT_WR); }

// SO_RCVBUFFORCE may exceed net.core.rmem_max, and needs CAP_NET_ADMIN on the host.
void KernelEngine::SetReceiveBuffer(Descriptor& socket, std::size_t bytes) {
  const int size = static_cast<int>(bytes);
  if (setsockopt(socket.fd(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) == 0) return;
  setsockopt(socket.fd(), SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
}

void KernelEngine::LimitUnsent(Descriptor& socket, std::size_t bytes) {
  const int limit = static_cast<int>(bytes);
  setsockopt(socket.fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, sizeof(limit));
}

// Setting a size ends the kernel's tuning. Only SO_BUF_LOCK, of Linux 5.14, can start it again.
bool KernelEngine::LimitReceiveBuffer(Descriptor& socket, std::size_t bytes, bool held) {
  int size = 0;
  socklen_t length = sizeof(size);
  getsockopt(socket.fd(), SOL_SOCKET, SO_RCVBUF, &size, &length);
  // On a short path the kernel grows it many times over in one step.
  if (std::cmp_greater(size, bytes)) SetReceiveBuffer(socket, bytes / 2);
  const bool hold = 2 * static_cast<std::size_t>(size) > bytes;
  const int locks = hold ? SOCK_RCVBUF_LOCK : 0;
  if (hold != held) setsockopt(socket.fd(), SOL_SOCKET, SO_BUF_LOCK, &locks, sizeof(locks));
  return hold;
}

SendProgress KernelEngine::Progress(const Descriptor& socket) {
  const tcp_info info = InfoOf(socket);
  int queued = 0;
  if (info.tcpi_state == kClosedState || ioctl(socket.fd(), SIOCOUTQ, &queued) != 0) return {};
  // One unanswered window probe is normal: it may just have been sent.
  return {.unacknowledged_bytes = static_cast<std::size_t>(queued),
          .retrying = info.tcpi_retransmits > 0 || info.tcpi_probes > 1,
          .silence = std::chrono::milliseconds(info.tcpi_last_ack_recv)};
}

// Until there is a sample, the least is the largest number and the mean is zero.
PathDelay KernelEngine::MeasureDelay(const Descriptor& socket) {
  const tcp_info info = InfoOf(socket);
  return {.least = std::chrono::microseconds(std::min(info.tcpi_min_rtt, info.tcpi_rtt)),
          .recent = std::chrono::microseconds(info.tcpi_rtt)};
}

std::size_t KernelEngine::MeasureMemory(const Descriptor& socket) {
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t length = sizeof(memory);
  getsockopt(socket.fd(), SOL_SOCKET, SO_MEMINFO, memory.data(), &length);
  return std::size_t{memory[SK_MEMINFO_RMEM_ALLOC]} + memory[SK_MEMINFO_WMEM_QUEUED];
}

std::size_t KernelEngine::Unread(const Descriptor& socket) {
  int unread = 0;
  ioctl(socket.fd(), SIOCINQ, &unread);
  return static_cast<std::size_t>(unread);
}

void KernelEngine::Close(Descriptor& descriptor, bool reset) {
  CULVERT_CHECK(!descriptor.AnyInFlight());
  // A proxied socket is set to reset from its creation, so a clean end has to be asked for.
  if (!descriptor.shared()) {
    const linger manner{.l_onoff = reset ? 1 : 0, .l_linger = 0};
    setsockopt(descriptor.fd(), SOL_SOCKET, SO_LINGER, &manner, sizeof(manner));
  }
  close(descriptor.fd());
}

void KernelEngine::Wake() { eventfd_write(wake_fd_.get(), 1); }

Instant KernelEngine::Now() { return std::chrono::steady_clock::now(); }

WallTime KernelEngine::WallNow() { return std::chrono::system_clock::now(); }

std::uint64_t KernelEngine::Seed() {
  std::uint64_t seed = 0;
  CULVERT_CHECK(getrandom(&seed, sizeof(seed), 0) == sizeof(seed));
  return seed;
}

Result<> KernelEngine::OpenWakeFd() {
  wake_fd_.Reset(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!wake_fd_) return FailErrno("eventfd", errno);
  return {};
}

void KernelEngine::ClearWake() {
  eventfd_t count = 0;
  eventfd_read(wake_fd_.get(), &count);
}

// The kernel marks the last byte that a send has taken, so the urgent one is sent by itself.
KernelEngine::SendPlan KernelEngine::PlanSend(const Descriptor& socket, const ByteQueue& queue,
                                              std::span<iovec> space) {
  if (socket.urgent_end() == 0) return {queue.Gather(space)};
  const std::span<iovec> front = queue.Gather(space.first(1));
  const std::size_t before = socket.urgent_end() - 1;
  front[0].iov_len = std::clamp<std::size_t>(before, 1, front[0].iov_len);
  return {front, before == 0 ? kSendFlags | MSG_OOB : kSendFlags};
}

int KernelEngine::SendRuns(int fd, const SendPlan& plan) {
  const auto& [runs, flags] = plan;
  if (runs.size() == 1) return CountOrErrno(send(fd, runs[0].iov_base, runs[0].iov_len, flags));
  const msghdr message{.msg_iov = runs.data(), .msg_iovlen = runs.size()};
  return CountOrErrno(sendmsg(fd, &message, flags));
}

// A receive stops before an urgent byte, but not after one.
int KernelEngine::ReceiveIntoScratch(Descriptor& socket) {
  const bool urgent = socket.finds_urgent() && sockatmark(socket.fd()) == 1;
  const MutableBytes space = scratch_.bytes().first(urgent ? 1 : socket.receive_limit());
  const int result = CountOrErrno(recv(socket.fd(), space.data(), space.size(), MSG_DONTWAIT));
  socket.set_received_urgent(urgent && result > 0);
  return result;
}

int KernelEngine::TakeError(int fd) {
  int error = 0;
  socklen_t length = sizeof(error);
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? -error : -errno;
}

MutableBytes KernelEngine::Scratch(int result) const {
  return scratch_.bytes().first(static_cast<std::size_t>(std::max(result, 0)));
}

}  // namespace culvert::io
