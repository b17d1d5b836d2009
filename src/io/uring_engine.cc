#include "io/uring_engine.h"

#include <liburing.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/check.h"
#include "io/buffer_ring.h"
#include "io/completion_store.h"
#include "io/kernel_engine.h"

namespace culvert::io {
namespace {

// Rings count against RLIMIT_MEMLOCK, which all of uid 0 shares; a smaller one is tried in turn.
constexpr std::array<unsigned, 3> kSubmissionEntries = {256, 32, 4};
constexpr unsigned kCompletionsPerSubmission = 8;

// Most receives are small and many; bulk ones are few, and should stay in the processor's cache.
constexpr std::uint16_t kSmallBuffers = 128;
constexpr std::size_t kSmallBufferBytes = 16 * kKiB;
constexpr std::uint16_t kLargeBuffers = 4;

// A request's user data is its descriptor's address, with the operation in the low bits.
constexpr std::uint64_t kOpMask = 7;
constexpr std::uint64_t kIgnoredTag = 0;
constexpr std::uint64_t kWakeTag = 1;
static_assert(alignof(Descriptor) > kOpMask);

std::uint64_t Tag(Descriptor& descriptor, Op op) {
  return reinterpret_cast<std::uintptr_t>(&descriptor) | static_cast<std::uint64_t>(op);
}

struct UringNotes {
  CompletionStore::Chain completions;
  bool large_send_queue;      // See KernelEngine::Splice().
  bool drained : 1;           // The last receive emptied the socket.
  bool bulk : 1;              // The last receive was large.
  bool polling_for_data : 1;  // The request in flight for the receive is a poll.
  bool polling_for_room : 1;  // The request in flight for the send is a poll.
  bool half_closed : 1;       // A half-close has woken such a poll.
  bool error_seen : 1;        // The poll for errors has reported one, and is being ended.
};

// A request points to these. The kernel copies them when it consumes the request, so there is a set
// for each slot of the submission queue.
struct Arguments {
  RawSocketAddress address;
  msghdr message;
  std::array<iovec, kMaxSendRuns> runs;
};

class UringEngine final : public KernelEngine {
 public:
  UringEngine() = default;
  ~UringEngine() override {
    if (open_) io_uring_queue_exit(&ring_);
  }

  Result<> Open() {
    if (Result<> opened = OpenWakeFd(); !opened) return opened;
    if (Result<> opened = OpenRing(); !opened) return opened;
    if (Result<> registered = small_buffers_.Register(ring_); !registered) return registered;
    if (Result<> registered = large_buffers_.Register(ring_); !registered) return registered;
    AwaitWake();
    // A system call filter can allow set-up and still refuse this.
    if (const int result = io_uring_submit(&ring_); result < 0) {
      return FailErrno("io_uring_enter", -result);
    }
    return {};
  }

  void Connect(Descriptor& socket, const SocketAddress& peer) override {
    io_uring_sqe& request = NextRequest();
    RawSocketAddress& address = ArgumentsOf(request).address;
    address = peer.ToRaw();
    io_uring_prep_connect(&request, socket.fd(), address.get(), address.length);
    Begin(request, socket, Op::kConnect);
  }

  // The ring cannot tell an urgent byte from others, so for that it only waits.
  void Receive(Descriptor& socket, std::size_t limit) override {
    socket.set_receive_limit(limit);
    if (!socket.finds_urgent()) return ReceiveInRing(socket);
    socket.notes<UringNotes>().polling_for_data = true;
    PollForInput(socket, Op::kReceive);
  }

  // The engine waits for room itself. A half-close would keep waking the kernel's wait, which then
  // blocks a thread in the send; cancelling that may fail it with EINTR, or miss it.
  void Send(Descriptor& socket, const ByteQueue& queue) override {
    socket.set_send_queue(queue);
    io_uring_sqe& request = NextRequest();
    Arguments& arguments = ArgumentsOf(request);
    const auto [runs, flags] = PlanSend(socket, queue, arguments.runs);
    if (runs.size() == 1) {
      io_uring_prep_send(&request, socket.fd(), runs[0].iov_base, runs[0].iov_len, flags);
    } else {
      arguments.message = {.msg_iov = runs.data(), .msg_iovlen = runs.size()};
      io_uring_prep_sendmsg(&request, socket.fd(), &arguments.message,
                            static_cast<unsigned>(flags));
    }
    Begin(request, socket, Op::kSend);
  }

  // io_uring reports a half-close to every poll, asked for or not. A single poll would therefore
  // return at once, each time; a multishot one reports it once and then waits.
  void AwaitError(Descriptor& socket) override {
    io_uring_sqe& request = NextRequest();
    io_uring_prep_poll_multishot(&request, socket.fd(), POLLERR);
    Begin(request, socket, Op::kAwaitError);
  }

  void AwaitData(Descriptor& socket) override { PollForInput(socket, Op::kAwaitData); }
  void AwaitReadable(Descriptor& descriptor) override {
    PollForInput(descriptor, Op::kAwaitReadable);
  }

  void Cancel(Descriptor& descriptor) override {
    descriptor.set_cancelled(true);
    descriptor.unlink();
    if (descriptor.notes<UringNotes>().completions != CompletionStore::kNone) {
      ready_.push_back(descriptor);
    }
    for (const Op op : kAllOps) {
      if (descriptor.InFlight(op)) CancelOne(descriptor, op);
    }
  }

  Forwarded Forward(Descriptor& from, Descriptor& to, std::size_t limit,
                    ByteQueue& overflow) override {
    const Forwarded outcome =
        Splice(from, to, limit, overflow, to.notes<UringNotes>().large_send_queue);
    auto& notes = from.notes<UringNotes>();
    notes.drained = FoundNothing(outcome) && !notes.half_closed;
    return outcome;
  }

  void Wait(std::optional<Duration> timeout, List<Descriptor>& ready) override {
    int result = 0;
    if (!ready_.empty() || woken_ || timeout == Duration::zero()) {
      result = io_uring_submit_and_get_events(&ring_);
    } else if (!timeout) {
      result = io_uring_submit_and_wait(&ring_, 1);
    } else {
      const auto seconds = std::chrono::floor<std::chrono::seconds>(*timeout);
      __kernel_timespec limit{.tv_sec = seconds.count(), .tv_nsec = (*timeout - seconds).count()};
      io_uring_cqe* first = nullptr;
      result = io_uring_submit_and_wait_timeout(&ring_, &first, 1, &limit, nullptr);
    }
    CheckEnter(result);
    CollectAll();
    if (std::exchange(woken_, false)) {
      ClearWake();
      AwaitWake();
    }
    ready.splice(ready.end(), ready_);
  }

  void Report(Descriptor& descriptor) override {
    // Handlers start requests, which can collect further completions: those wait their turn.
    CompletionStore::Chain chain =
        std::exchange(descriptor.notes<UringNotes>().completions, CompletionStore::kNone);
    while (chain != CompletionStore::kNone) Handle(descriptor, completions_.Pop(chain));
  }

 private:
  Result<> OpenRing() {
    int result = 0;
    for (const unsigned entries : kSubmissionEntries) {
      io_uring_params parameters{};
      parameters.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                         IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE;
      parameters.cq_entries = entries * kCompletionsPerSubmission;
      result = io_uring_queue_init_params(entries, &ring_, &parameters);
      if (result != -ENOMEM) break;
    }
    if (result < 0) return FailErrno("io_uring_setup", -result);
    open_ = true;
    arguments_.resize(ring_.sq.ring_entries);
    return {};
  }

  // EAGAIN, ENOMEM and EBUSY pass with time; the requests stay queued.
  static void CheckEnter(int result) {
    CULVERT_CHECK(result >= 0 || result == -ETIME || result == -EINTR || result == -EAGAIN ||
                  result == -ENOMEM || result == -EBUSY);
  }

  io_uring_sqe& NextRequest() {
    for (;;) {
      if (io_uring_sqe* request = io_uring_get_sqe(&ring_)) return *request;
      CheckEnter(io_uring_submit(&ring_));
      Collect();
    }
  }

  Arguments& ArgumentsOf(const io_uring_sqe& request) {
    return arguments_[static_cast<std::size_t>(&request - ring_.sq.sqes)];
  }

  BufferRing& BuffersOf(Descriptor& socket) {
    return socket.notes<UringNotes>().bulk ? large_buffers_ : small_buffers_;
  }

  static void Begin(io_uring_sqe& request, Descriptor& descriptor, Op op) {
    request.user_data = Tag(descriptor, op);
    descriptor.Begin(op);
  }

  // Each request receives once, because a multishot receive would ignore back-pressure.
  void ReceiveInRing(Descriptor& socket) {
    const BufferRing& buffers = BuffersOf(socket);
    const std::size_t size = std::min<std::size_t>(socket.receive_limit(), buffers.buffer_bytes());
    io_uring_sqe& request = NextRequest();
    io_uring_prep_recv(&request, socket.fd(), nullptr, size, 0);
    request.flags |= IOSQE_BUFFER_SELECT;
    request.buf_group = buffers.group();
    if (socket.notes<UringNotes>().drained) request.ioprio |= IORING_RECVSEND_POLL_FIRST;
    Begin(request, socket, Op::kReceive);
  }

  void PollForInput(Descriptor& descriptor, Op op) {
    io_uring_sqe& request = NextRequest();
    io_uring_prep_poll_add(&request, descriptor.fd(), POLLIN);
    Begin(request, descriptor, op);
  }

  // Requests are consumed in order, so this cannot hit a later one that reuses the address.
  void CancelOne(Descriptor& descriptor, Op op) {
    io_uring_sqe& request = NextRequest();
    io_uring_prep_cancel64(&request, Tag(descriptor, op), 0);
    request.flags |= IOSQE_CQE_SKIP_SUCCESS;
    request.user_data = kIgnoredTag;
  }

  void AwaitWake() {
    io_uring_sqe& request = NextRequest();
    io_uring_prep_poll_add(&request, wake_fd(), POLLIN);
    request.user_data = kWakeTag;
  }

  // On recent kernels one call completes only 20 requests, the oldest first. What it leaves would
  // wait in the kernel, where a quiet owner cannot overtake it and nothing measures its sockets.
  void CollectAll() {
    constexpr unsigned kNearlyFullCall = 16;
    constexpr int kMostCalls = 256;
    for (int call = 0; Collect() >= kNearlyFullCall && call < kMostCalls; ++call) {
      if ((IO_URING_READ_ONCE(*ring_.sq.kflags) & IORING_SQ_TASKRUN) == 0) return;
      CheckEnter(io_uring_get_events(&ring_));
    }
  }

  unsigned Collect() {
    unsigned head = 0;
    unsigned count = 0;
    const io_uring_cqe* entry = nullptr;
    io_uring_for_each_cqe(&ring_, head, entry) {
      Store(*entry);
      ++count;
    }
    io_uring_cq_advance(&ring_, count);
    return count;
  }

  void Store(const io_uring_cqe& entry) {
    const std::uint64_t tag = entry.user_data;
    if (tag == kWakeTag) woken_ = true;
    if (tag == kIgnoredTag || tag == kWakeTag) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands back the address that Tag() made.
    auto& descriptor = *reinterpret_cast<Descriptor*>(tag & ~kOpMask);
    completions_.Append(descriptor.notes<UringNotes>().completions,
                        {static_cast<Op>(tag & kOpMask), entry.res, entry.flags});
    if (!descriptor.is_linked()) ready_.push_back(descriptor);
  }

  void Handle(Descriptor& descriptor, const Completion& completion) {
    const Op op = completion.op;
    if (op == Op::kReceive) return HandleReceive(descriptor, completion);
    if (op == Op::kSend) return HandleSend(descriptor, completion);
    if (op == Op::kAwaitError) return HandleErrorPoll(descriptor, completion);
    descriptor.Complete(op, completion.result);
  }

  void HandleReceive(Descriptor& socket, const Completion& completion) {
    auto& notes = socket.notes<UringNotes>();
    const bool readable = notes.polling_for_data && completion.result >= 0;
    notes.polling_for_data = false;
    if (const int code = -completion.result;
        readable || code == ENOBUFS || code == EAGAIN || code == EINTR) {
      return ReceiveDirectly(socket);
    }
    if ((completion.flags & IORING_CQE_F_BUFFER) == 0) {
      return socket.Complete(Op::kReceive, completion.result);
    }
    BufferRing& buffers = BuffersOf(socket);
    const auto id = static_cast<std::uint16_t>(completion.flags >> IORING_CQE_BUFFER_SHIFT);
    const auto size = static_cast<std::size_t>(std::max(completion.result, 0));
    notes.drained = (completion.flags & IORING_CQE_F_SOCK_NONEMPTY) == 0;
    Deliver(socket, completion.result, buffers.Buffer(id).first(size));
    buffers.Return(id);
  }

  // This follows a poll, or a receive that found no buffer. Submitting that again would let the
  // same sockets win every time.
  void ReceiveDirectly(Descriptor& socket) {
    auto& notes = socket.notes<UringNotes>();
    if (socket.cancelled()) return socket.Complete(Op::kReceive, -ECANCELED);
    const int result = ReceiveIntoScratch(socket);
    notes.drained = result != static_cast<int>(socket.receive_limit());
    // A reset looks like the end of the stream once a send has taken its error, and that send may
    // not have been reported yet. So the end is left for the ring to report, in order.
    if (result == 0) return ReceiveInRing(socket);
    if (result == -EAGAIN) return Receive(socket, socket.receive_limit());
    Deliver(socket, result, Scratch(result));
  }

  static void Deliver(Descriptor& socket, int result, MutableBytes received) {
    socket.notes<UringNotes>().bulk = received.size() >= kSmallBufferBytes;
    socket.Complete(Op::kReceive, result, received);
  }

  // A full socket waits for room with a poll: once a half-close has woken it, with a multishot one.
  void HandleSend(Descriptor& socket, const Completion& completion) {
    auto& notes = socket.notes<UringNotes>();
    if ((completion.flags & IORING_CQE_F_MORE) != 0) {
      const bool may_send = (completion.result & (POLLOUT | POLLERR | POLLHUP)) != 0;
      if (may_send && !socket.cancelled()) CancelOne(socket, Op::kSend);
      return;
    }
    const bool was_poll = notes.polling_for_room;
    notes.polling_for_room = false;
    if (!was_poll && completion.result != -EAGAIN) {
      return socket.Complete(Op::kSend, completion.result);
    }
    if (socket.cancelled()) return socket.Complete(Op::kSend, -ECANCELED);
    if (was_poll) {
      if (completion.result > 0 && (completion.result & POLLRDHUP) != 0) notes.half_closed = true;
      return Send(socket, socket.send_queue());
    }
    notes.polling_for_room = true;
    io_uring_sqe& request = NextRequest();
    if (notes.half_closed) {
      io_uring_prep_poll_multishot(&request, socket.fd(), POLLOUT);
    } else {
      io_uring_prep_poll_add(&request, socket.fd(), POLLOUT);
    }
    Begin(request, socket, Op::kSend);
  }

  void HandleErrorPoll(Descriptor& socket, const Completion& completion) {
    auto& notes = socket.notes<UringNotes>();
    if ((completion.flags & IORING_CQE_F_MORE) != 0) {
      // The operation completes with the poll's last completion, so end the poll.
      if ((completion.result & POLLERR) == 0 || notes.error_seen || socket.cancelled()) return;
      notes.error_seen = true;
      return CancelOne(socket, Op::kAwaitError);
    }
    const bool refused = completion.result < 0 && !notes.error_seen;
    notes.error_seen = false;
    if (socket.cancelled()) return socket.Complete(Op::kAwaitError, -ECANCELED);
    socket.Complete(Op::kAwaitError, refused ? completion.result : TakeError(socket.fd()));
  }

  BufferRing small_buffers_{0, kSmallBuffers, kSmallBufferBytes};
  BufferRing large_buffers_{1, kLargeBuffers, kMaxReceiveBytes};
  io_uring ring_{};
  bool open_ = false;
  std::vector<Arguments> arguments_;
  CompletionStore completions_;
  List<Descriptor> ready_;
  bool woken_ = false;
};

}  // namespace

Result<std::unique_ptr<Engine>> MakeUringEngine() {
  auto engine = std::make_unique<UringEngine>();
  if (Result<> opened = engine->Open(); !opened) return std::unexpected(opened.error());
  return engine;
}

}  // namespace culvert::io
