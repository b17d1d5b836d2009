// The completion interface through which the data path reaches sockets, time and randomness.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/address.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/time.h"
#include "io/byte_queue.h"
#include "io/engine_kind.h"
#include "io/list.h"

namespace culvert::io {

// A descriptor has at most one operation of each kind in flight.
enum class Op : std::uint8_t { kConnect, kReceive, kSend, kAwaitError, kAwaitData, kAwaitReadable };
inline constexpr std::initializer_list<Op> kAllOps = {
    Op::kConnect, Op::kSend, Op::kReceive, Op::kAwaitError, Op::kAwaitData, Op::kAwaitReadable};

// The most that one receive delivers.
inline constexpr std::size_t kMaxReceiveBytes = 256 * kKiB;

// A file descriptor and the operations in flight on it. It must outlive all of them.
class Descriptor : public ListHook<Descriptor>, Pinned {
 public:
  // For the engine's own use, kept here so that starting an operation allocates nothing.
  struct Notes {
    const ByteQueue* send_queue = nullptr;
    std::uint32_t receive_limit = 0;
    bool registered : 1 = false;  // Known to epoll.
    bool drained : 1 = false;     // The last receive emptied the socket.
    bool full : 1 = false;        // The last send filled it, or it is still connecting.
    bool unusual : 1 = false;     // Half-closed or the like, which muddles the kernel's hints.
    bool errored : 1 = false;
    bool bulk : 1 = false;  // The last receive was large.
    bool cancelled : 1 = false;
    bool shared : 1 = false;  // Another process may own the socket: closing must not alter it.
    bool large_send_queue : 1 = false;  // The kernel may queue more for it than usual.
    int setup_error = 0;                // Why the operation could not be started.
  };

  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] Notes& notes() { return notes_; }
  [[nodiscard]] bool InFlight(Op op) const { return (in_flight_ & Bit(op)) != 0; }
  [[nodiscard]] bool AnyInFlight() const { return in_flight_ != 0; }

  // Called by the engine. `result` is a byte count, 0, or a negated errno.
  void Begin(Op op) { in_flight_ |= Bit(op); }
  void Complete(Op op, int result, MutableBytes received = {}) {
    in_flight_ &= static_cast<std::uint8_t>(~Bit(op));
    OnCompletion(op, result, received);
  }

 protected:
  explicit Descriptor(int fd) : fd_(fd) {}
  virtual ~Descriptor() = default;

  // `received` is valid during the call alone, so no socket ever holds a receive buffer.
  // The descriptor must not be destroyed in this call.
  virtual void OnCompletion(Op op, int result, MutableBytes received) = 0;

 private:
  static constexpr std::uint8_t Bit(Op op) {
    return static_cast<std::uint8_t>(1U << static_cast<unsigned>(op));
  }

  Notes notes_;
  int fd_;
  std::uint8_t in_flight_ = 0;
};

// What the kernel still has to do with the bytes that a socket was given.
struct SendProgress {
  std::size_t unacknowledged_bytes = 0;
  bool retrying = false;  // It has sent something again, for want of an answer.
  Duration silence{};     // Since the peer last acknowledged anything.
};

// The outcome of Engine::Forward(): a byte count, 0 or a negated errno, as for a receive; and an
// errno or 0 for the send.
struct Forwarded {
  int received = 0;
  int send_error = 0;
};

// Belongs to the thread that made it; only Wake() may be called from another.
// Operations never complete inside the call that starts them, only inside Dispatch().
class Engine : Pinned {
 public:
  virtual ~Engine() = default;

  virtual void Connect(Descriptor& socket, const SocketAddress& peer) = 0;
  // Completes with 1 to `limit` bytes, or with 0 at the end of the stream.
  virtual void Receive(Descriptor& socket, std::size_t limit) = 0;
  // Sends from the front of `queue`, perhaps not all of it. The caller drops what was sent.
  virtual void Send(Descriptor& socket, const ByteQueue& queue) = 0;
  // Completes with the socket's error once it has one, or with 0 if another operation took it.
  virtual void AwaitError(Descriptor& socket) = 0;
  // For a stream socket: completes when a receive would probably not block.
  virtual void AwaitData(Descriptor& socket) = 0;
  // For any other descriptor.
  virtual void AwaitReadable(Descriptor& descriptor) = 0;
  // Hastens every operation in flight to its end: ECANCELED, or a real result that won the race.
  // No further operation may be started on the descriptor until they have ended, and its note
  // `cancelled` is cleared.
  virtual void Cancel(Descriptor& descriptor) = 0;

  // These take effect at once and never block.
  // Drops what it sends from `queue`. Returns an errno, or 0 even if the socket is full.
  virtual int SendWhatFits(Descriptor& socket, ByteQueue& queue) = 0;
  // Moves up to `limit` bytes from one socket to another without copying them. What `to` does not
  // take is put in `overflow`. It gives EAGAIN for whatever only a receive can get past.
  // A `limit` above kMaxReceiveBytes lets the kernel queue more for `to` from then on.
  [[nodiscard]] virtual Forwarded Forward(Descriptor& from, Descriptor& to, std::size_t limit,
                                          ByteQueue& overflow) = 0;
  virtual void ShutdownWrite(Descriptor& socket) = 0;
  // A hint, which an engine without a kernel may ignore.
  virtual void SetReceiveBuffer(Descriptor& /*socket*/, std::size_t /*bytes*/) {}
  [[nodiscard]] virtual SendProgress Progress(const Descriptor& socket) = 0;
  // With nothing in flight. `reset` decides whether a socket ends its connection with a reset,
  // unless it is `shared`.
  virtual void Close(Descriptor& descriptor, bool reset) = 0;

  // Returns when there may be something to dispatch, after Wake(), or after `timeout`.
  virtual void Wait(std::optional<Duration> timeout) = 0;
  virtual void Dispatch() = 0;
  virtual void Wake() = 0;

  [[nodiscard]] virtual Instant Now() = 0;
  [[nodiscard]] virtual WallTime WallNow() = 0;
  [[nodiscard]] virtual std::uint64_t Seed() = 0;
};

// Makes an engine for the calling thread, and proves that it works by moving a byte through it.
[[nodiscard]] Result<std::unique_ptr<Engine>> MakeEngine(EngineKind kind);

}  // namespace culvert::io
