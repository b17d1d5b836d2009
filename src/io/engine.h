// The completion interface through which the data path reaches sockets, time and randomness.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>

#include "base/address.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/time.h"
#include "base/unique_fd.h"
#include "io/byte_queue.h"
#include "io/engine_kind.h"
#include "io/list.h"

namespace culvert::io {

// A descriptor has at most one operation of each kind in flight.
enum class Op : std::uint8_t { kConnect, kReceive, kSend, kAwaitError, kAwaitData, kAwaitReadable };
inline constexpr std::initializer_list<Op> kAllOps = {
    Op::kConnect, Op::kSend, Op::kReceive, Op::kAwaitError, Op::kAwaitData, Op::kAwaitReadable};

// One receive delivers no more than this.
inline constexpr std::size_t kMaxReceiveBytes = 256 * kKiB;

// Says whose turn a descriptor waits for: see Scheduler.
using OwnerId = std::uint16_t;
inline constexpr OwnerId kNoOwner = 0;

// A file descriptor and the operations in flight on it. It must outlive all of them.
class Descriptor : public ListHook<Descriptor>, Pinned {
 public:
  [[nodiscard]] int fd() const { return fd_; }

  [[nodiscard]] OwnerId owner() const { return owner_; }
  void set_owner(OwnerId owner) { owner_ = owner; }
  // It had something to report when its owner's slot ended.
  virtual void OnLate() {}

  // These keep the arguments of the send and the receive that were started last.
  [[nodiscard]] const ByteQueue& send_queue() const { return *send_queue_; }
  void set_send_queue(const ByteQueue& queue) { send_queue_ = &queue; }
  [[nodiscard]] std::uint32_t receive_limit() const { return receive_limit_; }
  void set_receive_limit(std::size_t limit) {
    receive_limit_ = static_cast<std::uint32_t>(std::min(limit, kMaxReceiveBytes));
  }

  // If this is set, TCP's urgent byte is received by itself, and received_urgent() then holds. That
  // makes each receive dearer.
  [[nodiscard]] bool finds_urgent() const { return finds_urgent_; }
  void set_finds_urgent(bool finds) { finds_urgent_ = finds; }
  [[nodiscard]] bool received_urgent() const { return received_urgent_; }
  void set_received_urgent(bool urgent) { received_urgent_ = urgent; }
  // Counts the queued bytes up to and including one that is to be sent as urgent, or is zero.
  [[nodiscard]] std::uint32_t urgent_end() const { return urgent_end_; }
  void set_urgent_end(std::size_t end) { urgent_end_ = static_cast<std::uint32_t>(end); }

  // Engine::Cancel() sets this, and the owner clears it once nothing is in flight.
  [[nodiscard]] bool cancelled() const { return cancelled_; }
  void set_cancelled(bool cancelled) { cancelled_ = cancelled; }
  // Tells whether another process may own the socket, in which case closing must not alter it.
  [[nodiscard]] bool shared() const { return shared_; }
  void set_shared(bool shared) { shared_ = shared; }

  // Returns the engine's own notes, which start as zero bytes. Each engine has one type for them.
  // They are stored here so that starting an operation allocates nothing and looks nothing up.
  template <typename Notes>
  [[nodiscard]] Notes& notes() {
    static_assert(std::is_trivial_v<Notes> && sizeof(Notes) <= sizeof(notes_) &&
                  alignof(Notes) <= alignof(int));
    return *std::launder(reinterpret_cast<Notes*>(notes_.data()));
  }

  [[nodiscard]] bool InFlight(Op op) const { return (in_flight_ & Bit(op)) != 0; }
  [[nodiscard]] bool AnyInFlight() const { return in_flight_ != 0; }

  // The engine calls these. `result` is a byte count, 0, or a negated errno.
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

  const ByteQueue* send_queue_ = nullptr;
  alignas(int) std::array<std::byte, 8> notes_{};
  std::uint32_t receive_limit_ = 0;
  std::uint32_t urgent_end_ = 0;
  int fd_;
  OwnerId owner_ = kNoOwner;
  std::uint8_t in_flight_ = 0;
  bool cancelled_ : 1 = false;
  bool shared_ : 1 = false;
  bool finds_urgent_ : 1 = false;
  bool received_urgent_ : 1 = false;
};

// What the kernel still has to do with the bytes that a socket was given.
struct SendProgress {
  std::size_t unacknowledged_bytes = 0;
  bool retrying = false;  // The kernel has retransmitted, because no answer came.
  Duration silence{};     // The time since the peer last acknowledged anything.
};

// The round-trip times that the kernel has measured on a connection. Each is zero if it has none.
struct PathDelay {
  Duration least{};
  Duration recent{};
};

// The outcome of Engine::Forward(): a byte count, 0 or a negated errno, as for a receive; and an
// errno or 0 for the send.
struct Forwarded {
  int received = 0;
  int send_error = 0;
};

struct Accepted {
  UniqueFd socket;  // It is non-blocking, and no engine knows it yet.
  SocketAddress peer;
};

// An engine belongs to the thread that made it; only Wake() may be called from another.
// Operations never complete inside the call that starts them, only inside Report().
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
  // Completes when a receive on the stream socket would probably not block.
  virtual void AwaitData(Descriptor& socket) = 0;
  // Does the same for any other descriptor.
  virtual void AwaitReadable(Descriptor& descriptor) = 0;
  // Ends every operation in flight soon, with ECANCELED or with a real result that won the race.
  // No further operation may be started on the descriptor until they have ended, and its
  // cancelled() flag is cleared.
  virtual void Cancel(Descriptor& descriptor) = 0;

  // These take effect at once and never block.
  // Takes a connection from the listener's queue, or returns an errno: EAGAIN if it is empty.
  [[nodiscard]] virtual Result<Accepted, int> Accept(Descriptor& listener) = 0;
  // Returns a second descriptor of the socket, for another process.
  [[nodiscard]] virtual Result<UniqueFd> Duplicate(const Descriptor& socket) = 0;
  // Drops what it sends from `queue`. Returns an errno, or 0 even if the socket is full.
  virtual int SendWhatFits(Descriptor& socket, ByteQueue& queue) = 0;
  // Moves up to `limit` bytes from one socket to another without copying them. What `to` does not
  // take is put in `overflow`. It gives EAGAIN for whatever only a receive can get past.
  // A `limit` above kMaxReceiveBytes lets the kernel queue more for `to` from then on.
  [[nodiscard]] virtual Forwarded Forward(Descriptor& from, Descriptor& to, std::size_t limit,
                                          ByteQueue& overflow) = 0;
  virtual void ShutdownWrite(Descriptor& socket) = 0;
  // These are hints, which an engine without a kernel may ignore.
  virtual void SetReceiveBuffer(Descriptor& /*socket*/, std::size_t /*bytes*/) {}
  virtual void LimitUnsent(Descriptor& /*socket*/, std::size_t /*bytes*/) {}
  // So is this. It keeps a receive buffer that the kernel tunes within `bytes`. `held` and the
  // result tell whether the tuning is paused for that.
  virtual bool LimitReceiveBuffer(Descriptor& /*socket*/, std::size_t /*bytes*/, bool /*held*/) {
    return false;
  }
  [[nodiscard]] virtual SendProgress Progress(const Descriptor& socket) = 0;
  [[nodiscard]] virtual PathDelay MeasureDelay(const Descriptor& socket) = 0;
  // Returns the memory that the kernel holds in the socket's queues.
  [[nodiscard]] virtual std::size_t MeasureMemory(const Descriptor& socket) = 0;
  // Returns the bytes that have arrived and have not been read. They outlive a reset.
  [[nodiscard]] virtual std::size_t Unread(const Descriptor& socket) = 0;
  // Nothing may be in flight. `reset` decides whether a socket ends its connection with a reset,
  // unless it is shared().
  virtual void Close(Descriptor& descriptor, bool reset) = 0;

  // Returns when there may be something to report, after Wake(), or after `timeout`. It adds to
  // `ready` the descriptors that have something, but for those on a list already. Cancel() takes a
  // descriptor off any list.
  virtual void Wait(std::optional<Duration> timeout, List<Descriptor>& ready) = 0;
  // Completes the operations of a descriptor that was ready, and is now on no list.
  virtual void Report(Descriptor& descriptor) = 0;
  virtual void Wake() = 0;

  [[nodiscard]] virtual Instant Now() = 0;
  [[nodiscard]] virtual WallTime WallNow() = 0;
  [[nodiscard]] virtual std::uint64_t Seed() = 0;
};

// Makes an engine for the calling thread, and proves that it works by moving a byte through it.
[[nodiscard]] Result<std::unique_ptr<Engine>> MakeEngine(EngineKind kind);

}  // namespace culvert::io
