#include "io/epoll_engine.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>

#include "base/check.h"
#include "io/kernel_engine.h"

namespace culvert::io {
namespace {

constexpr int kEventsPerWait = 256;

// A socket is registered once, edge-triggered; its notes remember what the edges said.
constexpr std::uint32_t kSocketEvents = EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP | EPOLLET;
// After any of these, a receive can stop short of what there is to learn.
constexpr std::uint32_t kUnusualEvents = EPOLLPRI | EPOLLRDHUP | EPOLLHUP | EPOLLERR;

struct EpollNotes {
  int setup_error;        // The errno with which the operation failed to start.
  bool large_send_queue;  // See KernelEngine::Splice().
  bool registered : 1;    // epoll knows the descriptor.
  bool drained : 1;       // The last receive emptied the socket.
  bool full : 1;          // The last send filled the socket, or it is still connecting.
  bool unusual : 1;       // One of kUnusualEvents has come.
  bool errored : 1;       // EPOLLERR has come, and the error has not been collected.
};

bool CanRun(Descriptor& descriptor, Op op) {
  const auto& notes = descriptor.notes<EpollNotes>();
  if (!descriptor.InFlight(op)) return false;
  if (descriptor.cancelled() || notes.setup_error != 0) return true;
  switch (op) {
    case Op::kConnect:
    case Op::kSend:
      return !notes.full;
    case Op::kReceive:
    case Op::kAwaitData:
    case Op::kAwaitReadable:
      return !notes.drained;
    case Op::kAwaitError:
      return notes.errored;
  }
  return false;
}

int Milliseconds(std::optional<Duration> timeout) {
  if (!timeout) return -1;
  const std::int64_t count = std::chrono::ceil<std::chrono::milliseconds>(*timeout).count();
  return static_cast<int>(std::min<std::int64_t>(count, std::numeric_limits<int>::max()));
}

// Turns readiness into completions: an operation runs, in Report(), once it would not block.
class EpollEngine final : public KernelEngine {
 public:
  Result<> Open() {
    if (Result<> opened = OpenWakeFd(); !opened) return opened;
    epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_) return FailErrno("epoll_create1", errno);
    epoll_event event{.events = EPOLLIN, .data = {.ptr = nullptr}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake_fd(), &event) != 0) {
      return FailErrno("epoll_ctl", errno);
    }
    return {};
  }

  void Connect(Descriptor& socket, const SocketAddress& peer) override {
    const RawSocketAddress raw = peer.ToRaw();
    if (connect(socket.fd(), raw.get(), raw.length) != 0 && errno != EINPROGRESS) {
      socket.notes<EpollNotes>().setup_error = errno;
    }
    socket.notes<EpollNotes>().full = true;
    StartOnSocket(socket, Op::kConnect);
  }

  void Receive(Descriptor& socket, std::size_t limit) override {
    socket.set_receive_limit(limit);
    StartOnSocket(socket, Op::kReceive);
  }

  void Send(Descriptor& socket, const ByteQueue& queue) override {
    socket.set_send_queue(queue);
    StartOnSocket(socket, Op::kSend);
  }

  void AwaitError(Descriptor& socket) override { StartOnSocket(socket, Op::kAwaitError); }

  void AwaitData(Descriptor& socket) override { StartOnSocket(socket, Op::kAwaitData); }

  void AwaitReadable(Descriptor& descriptor) override {
    Register(descriptor, EPOLLIN | EPOLLONESHOT);
    descriptor.Begin(Op::kAwaitReadable);
    Schedule(descriptor);
  }

  void Cancel(Descriptor& descriptor) override {
    descriptor.set_cancelled(true);
    descriptor.unlink();
    Schedule(descriptor);
  }

  void Close(Descriptor& descriptor, bool reset) override {
    // close() alone would leave the registration, and its pointer, behind if anything else held
    // the file at that moment, as a reader of /proc can.
    if (descriptor.notes<EpollNotes>().registered) {
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor.fd(), nullptr);
    }
    KernelEngine::Close(descriptor, reset);
  }

  Forwarded Forward(Descriptor& from, Descriptor& to, std::size_t limit,
                    ByteQueue& overflow) override {
    const Forwarded outcome =
        Splice(from, to, limit, overflow, to.notes<EpollNotes>().large_send_queue);
    auto& notes = from.notes<EpollNotes>();
    notes.drained = FoundNothing(outcome) && !notes.unusual;
    return outcome;
  }

  void Wait(std::optional<Duration> timeout, List<Descriptor>& ready) override {
    // Work that is known to be ready skips the system call, but never twice in a row.
    skipped_wait_ = !ready_.empty() && !skipped_wait_;
    if (!skipped_wait_) {
      const int count = epoll_wait(epoll_.get(), events_.data(), kEventsPerWait,
                                   ready_.empty() ? Milliseconds(timeout) : 0);
      CULVERT_CHECK(count >= 0 || errno == EINTR);
      for (int i = 0; i < count; ++i) Note(events_[static_cast<std::size_t>(i)]);
    }
    ready.splice(ready.end(), ready_);
  }

  void Report(Descriptor& descriptor) override {
    for (const Op op : kAllOps) {
      if (CanRun(descriptor, op)) Run(descriptor, op);
    }
  }

 private:
  void StartOnSocket(Descriptor& socket, Op op) {
    if (!socket.notes<EpollNotes>().registered) Register(socket, kSocketEvents);
    socket.Begin(op);
    Schedule(socket);
  }

  void Register(Descriptor& descriptor, std::uint32_t events) {
    auto& notes = descriptor.notes<EpollNotes>();
    epoll_event event{.events = events, .data = {.ptr = &descriptor}};
    const int action = notes.registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(epoll_.get(), action, descriptor.fd(), &event) != 0) {
      notes.setup_error = errno;
      return;
    }
    notes.registered = true;
    notes.drained = true;  // Registration reports whatever is already there.
  }

  void Schedule(Descriptor& descriptor) {
    const auto can_run = [&](Op op) { return CanRun(descriptor, op); };
    if (!descriptor.is_linked() && std::ranges::any_of(kAllOps, can_run)) {
      ready_.push_back(descriptor);
    }
  }

  void Note(const epoll_event& event) {
    auto* descriptor = static_cast<Descriptor*>(event.data.ptr);
    if (descriptor == nullptr) return ClearWake();
    auto& notes = descriptor->notes<EpollNotes>();
    if ((event.events & (EPOLLIN | kUnusualEvents)) != 0) notes.drained = false;
    if ((event.events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0) notes.full = false;
    if ((event.events & kUnusualEvents) != 0) notes.unusual = true;
    if ((event.events & EPOLLERR) != 0) notes.errored = true;
    Schedule(*descriptor);
  }

  void Run(Descriptor& descriptor, Op op) {
    auto& notes = descriptor.notes<EpollNotes>();
    if (descriptor.cancelled()) return descriptor.Complete(op, -ECANCELED);
    if (notes.setup_error != 0)
      return descriptor.Complete(op, -std::exchange(notes.setup_error, 0));
    switch (op) {
      case Op::kReceive:
        return RunReceive(descriptor);
      case Op::kSend:
        return RunSend(descriptor);
      case Op::kConnect:
      case Op::kAwaitError: {
        const bool errored = notes.errored;
        notes.errored = false;
        return descriptor.Complete(op, errored ? TakeError(descriptor.fd()) : 0);
      }
      case Op::kAwaitData:
      case Op::kAwaitReadable:
        return descriptor.Complete(op, 0);
    }
  }

  void RunReceive(Descriptor& socket) {
    auto& notes = socket.notes<EpollNotes>();
    const int result = ReceiveIntoScratch(socket);
    const bool short_read =
        result > 0 && static_cast<std::uint32_t>(result) < socket.receive_limit();
    notes.drained = result == -EAGAIN || (short_read && !notes.unusual);
    if (result != -EAGAIN) socket.Complete(Op::kReceive, result, Scratch(result));
  }

  static void RunSend(Descriptor& socket) {
    std::array<iovec, kMaxSendRuns> runs{};
    const int result = SendRuns(socket.fd(), PlanSend(socket, socket.send_queue(), runs));
    socket.notes<EpollNotes>().full = result == -EAGAIN;
    if (result != -EAGAIN) socket.Complete(Op::kSend, result);
  }

  UniqueFd epoll_;
  List<Descriptor> ready_;
  bool skipped_wait_ = false;
  std::array<epoll_event, kEventsPerWait> events_{};
};

}  // namespace

Result<std::unique_ptr<Engine>> MakeEpollEngine() {
  auto engine = std::make_unique<EpollEngine>();
  if (Result<> opened = engine->Open(); !opened) return std::unexpected(opened.error());
  return engine;
}

}  // namespace culvert::io
