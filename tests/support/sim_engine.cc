#include "tests/support/sim_engine.h"

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/check.h"
#include "tests/support/test_pki.h"

namespace culvert::test {
namespace {

using io::Op;

constexpr int kMostTurns = 10'000'000;

}  // namespace

std::pair<int, int> SimEngine::MakeConnection() {
  const int first = kFirstFd + static_cast<int>(ends_.size());
  ends_.resize(ends_.size() + 2);
  return {first, first + 1};
}

void SimEngine::DeliverReset(End& end) {
  if (std::exchange(end.dead, true)) return;
  end.error = end.fin_received ? EPIPE : ECONNRESET;
  ++tally_.resets;
}

void SimEngine::Break(int fd) {
  DeliverReset(EndOf(fd));
  DeliverReset(PeerOf(fd));
}

void SimEngine::Run(io::Loop& loop, Duration duration) {
  horizon_ = now_ + duration;
  idle_ = false;
  for (int turn = 0; !idle_; ++turn) {
    CULVERT_CHECK(turn < kMostTurns);
    loop.RunOnce();
  }
}

void SimEngine::Begin(io::Descriptor& socket, Op op) {
  CULVERT_CHECK(!socket.InFlight(op) && !socket.notes().cancelled);
  EndOf(socket.fd()).descriptor = &socket;
  socket.Begin(op);
}

void SimEngine::Connect(io::Descriptor& socket, const SocketAddress& /*peer*/) {
  Begin(socket, Op::kConnect);
}

void SimEngine::Receive(io::Descriptor& socket, std::size_t limit) {
  socket.notes().receive_limit = static_cast<std::uint32_t>(limit);
  Begin(socket, Op::kReceive);
}

void SimEngine::Send(io::Descriptor& socket, const io::ByteQueue& queue) {
  socket.notes().send_queue = &queue;
  Begin(socket, Op::kSend);
}

int SimEngine::SendWhatFits(io::Descriptor& socket, io::ByteQueue& queue) {
  while (!queue.empty() && !EndOf(socket.fd()).silent) {
    const int sent = Transmit(socket.fd(), queue.Front());
    if (sent <= 0) return -sent;
    queue.Drop(static_cast<std::size_t>(sent));
  }
  return 0;
}

io::Forwarded SimEngine::Forward(io::Descriptor& from, io::Descriptor& to, std::size_t limit,
                                 io::ByteQueue& overflow) {
  End& end = EndOf(from.fd());
  if (end.inbox.empty() && !end.fin_received && !end.dead) return {-EAGAIN};
  if (end.inbox.empty()) return {end.fin_received ? 0 : -std::exchange(end.error, 0)};
  const Bytes bytes =
      AsBytes(end.inbox).first(Shorten(std::min(limit, end.inbox.size()), tally_.short_reads));
  const int sent = Transmit(to.fd(), bytes);
  overflow.Append(bytes.subspan(static_cast<std::size_t>(std::max(sent, 0))));
  end.inbox.erase(0, bytes.size());
  return {static_cast<int>(bytes.size()), std::max(-sent, 0)};
}

void SimEngine::ShutdownWrite(io::Descriptor& socket) {
  End& peer = PeerOf(socket.fd());
  if (!peer.dead && !EndOf(socket.fd()).dead) peer.fin_received = true;
}

io::SendProgress SimEngine::Progress(const io::Descriptor& socket) {
  if (!EndOf(socket.fd()).silent) return {};
  return {.unacknowledged_bytes = 1, .retrying = true, .silence = std::chrono::hours(1)};
}

void SimEngine::Close(io::Descriptor& socket, bool reset) {
  End& end = EndOf(socket.fd());
  CULVERT_CHECK(!socket.AnyInFlight() && !end.closed);
  end.closed = true;
  end.descriptor = nullptr;
  if (reset || !end.inbox.empty()) return DeliverReset(PeerOf(socket.fd()));
  ShutdownWrite(socket);
}

bool SimEngine::Ready(io::Descriptor& socket, Op op) {
  if (!socket.InFlight(op)) return false;
  const End& end = EndOf(socket.fd());
  const End& peer = PeerOf(socket.fd());
  if (end.silent) return false;
  switch (op) {
    case Op::kConnect:
      return true;
    case Op::kSend:
      return end.dead || peer.closed || peer.inbox.size() < peer.capacity;
    case Op::kAwaitError:
      return end.error != 0;
    default:
      return !end.inbox.empty() || end.fin_received || end.dead;
  }
}

void SimEngine::Wait(std::optional<Duration> timeout) {
  const auto has_work = [this](const End& end) {
    io::Descriptor* socket = end.descriptor;
    if (socket == nullptr) return false;
    if (socket->notes().cancelled && socket->AnyInFlight()) return true;
    return std::ranges::any_of(io::kAllOps, [&](Op op) { return Ready(*socket, op); });
  };
  if (std::exchange(woken_, false) || std::ranges::any_of(ends_, has_work)) return;
  idle_ = !timeout || *timeout > horizon_ - now_;
  now_ = idle_ ? horizon_ : now_ + *timeout;
}

void SimEngine::Dispatch() {
  std::vector<std::pair<io::Descriptor*, Op>> batch;
  for (const End& end : ends_) {
    for (const Op op : io::kAllOps) {
      if (end.descriptor != nullptr && end.descriptor->InFlight(op)) {
        batch.emplace_back(end.descriptor, op);
      }
    }
  }
  std::ranges::shuffle(batch, random_);
  std::size_t buffers = receive_buffers_;
  for (const auto& [socket, op] : batch) {
    const bool ready = Ready(*socket, op);
    const bool cancelled = socket->notes().cancelled;
    if (random_.Below(4) == 0) {
      if (ready) ++tally_.delayed_completions;
    } else if (cancelled && (!ready || random_.Below(2) != 0)) {
      socket->Complete(op, -ECANCELED);
    } else if (ready && op == Op::kReceive && buffers == 0) {
      ++tally_.starved_receives;
    } else if (ready) {
      if (op == Op::kReceive) --buffers;
      if (cancelled) ++tally_.late_cancellations;
      Perform(*socket, op);
    }
  }
}

void SimEngine::Perform(io::Descriptor& socket, Op op) {
  End& end = EndOf(socket.fd());
  if (op == Op::kConnect) return socket.Complete(op, -end.connect_error);
  if (op == Op::kAwaitData || op == Op::kAwaitReadable) return socket.Complete(op, 0);
  if (op == Op::kSend) {
    const Bytes front = socket.notes().send_queue->Front();
    const std::size_t size = Shorten(front.size(), tally_.short_writes);
    return socket.Complete(op, Transmit(socket.fd(), front.first(size)));
  }
  if (op == Op::kAwaitError) return socket.Complete(op, -std::exchange(end.error, 0));
  if (end.inbox.empty()) {
    return socket.Complete(op, end.fin_received ? 0 : -std::exchange(end.error, 0));
  }
  const std::size_t size = Shorten(
      std::min<std::size_t>(end.inbox.size(), socket.notes().receive_limit), tally_.short_reads);
  const Bytes front = AsBytes(end.inbox).first(size);
  std::vector<std::uint8_t> buffer(front.begin(), front.end());
  end.inbox.erase(0, size);
  socket.Complete(op, static_cast<int>(size), buffer);
}

int SimEngine::Transmit(int fd, Bytes bytes) {
  End& end = EndOf(fd);
  End& peer = PeerOf(fd);
  if (end.dead) return end.error != 0 ? -std::exchange(end.error, 0) : -EPIPE;
  if (peer.closed) {
    DeliverReset(end);
    return static_cast<int>(bytes.size());
  }
  const std::size_t size = std::min(bytes.size(), peer.capacity - peer.inbox.size());
  if (size < bytes.size()) ++tally_.full_sockets;
  peer.inbox += AsText(bytes.first(size));
  return static_cast<int>(size);
}

std::size_t SimEngine::Shorten(std::size_t size, std::uint64_t& count) {
  const std::size_t shortened = random_.Below(3) == 0 ? 1 + random_.Below(size) : size;
  if (shortened < size) ++count;
  return shortened;
}

WallTime SimEngine::WallNow() { return kNow + wall_jumps_; }

}  // namespace culvert::test
