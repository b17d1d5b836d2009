// What the io_uring and epoll engines share: the calls that never block, and the real clocks.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/unique_fd.h"
#include "io/engine.h"
#include "io/splice_pipe.h"

namespace culvert::io {

// One send takes this many runs of a queue, which is half a MiB in large blocks.
inline constexpr std::size_t kMaxSendRuns = 8;

inline constexpr int kSendFlags = MSG_NOSIGNAL | MSG_DONTWAIT;

// Anonymous memory that costs nothing until it is touched.
class Mapping : Pinned {
 public:
  explicit Mapping(std::size_t size);
  ~Mapping();

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  MutableBytes bytes_;
};

class KernelEngine : public Engine {
 public:
  Result<Accepted, int> Accept(Descriptor& listener) final;
  Result<UniqueFd> Duplicate(const Descriptor& socket) final;
  int SendWhatFits(Descriptor& socket, ByteQueue& queue) final;
  void ShutdownWrite(Descriptor& socket) final;
  void SetReceiveBuffer(Descriptor& socket, std::size_t bytes) final;
  void LimitUnsent(Descriptor& socket, std::size_t bytes) final;
  bool LimitReceiveBuffer(Descriptor& socket, std::size_t bytes, bool held) final;
  SendProgress Progress(const Descriptor& socket) final;
  PathDelay MeasureDelay(const Descriptor& socket) final;
  std::size_t MeasureMemory(const Descriptor& socket) final;
  std::size_t Unread(const Descriptor& socket) final;
  void Close(Descriptor& descriptor, bool reset) override;
  void Wake() final;
  Instant Now() final;
  WallTime WallNow() final;
  std::uint64_t Seed() final;

 protected:
  KernelEngine() = default;

  [[nodiscard]] Result<> OpenWakeFd();
  [[nodiscard]] int wake_fd() const { return wake_fd_.get(); }
  void ClearWake();

  // Does the work of Forward(). `large_send_queue` is the caller's note on `to`, which tells
  // whether the kernel may queue more for it than usual.
  [[nodiscard]] Forwarded Splice(Descriptor& from, Descriptor& to, std::size_t limit,
                                 ByteQueue& overflow, bool& large_send_queue);
  // Tells whether Splice() had this outcome because there was nothing to read.
  [[nodiscard]] bool FoundNothing(const Forwarded& outcome) const;

  struct SendPlan {
    std::span<iovec> runs;
    int flags = kSendFlags;
  };
  // Describes in `space` what the socket's next send takes from `queue`.
  [[nodiscard]] static SendPlan PlanSend(const Descriptor& socket, const ByteQueue& queue,
                                         std::span<iovec> space);

  // Each returns a byte count or a negated errno.
  [[nodiscard]] static int SendRuns(int fd, const SendPlan& plan);
  [[nodiscard]] int ReceiveIntoScratch(Descriptor& socket);
  // Returns the negated error that the socket held, or 0.
  [[nodiscard]] static int TakeError(int fd);

  // Returns the bytes that ReceiveIntoScratch() returned `result` for.
  [[nodiscard]] MutableBytes Scratch(int result) const;

 private:
  UniqueFd wake_fd_;
  SplicePipe pipe_;
  Mapping scratch_{kMaxReceiveBytes};
};

}  // namespace culvert::io
