#include "tests/support/sim_engine.h"

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "base/check.h"
#include "tests/support/test_pki.h"

namespace culvert::test {
namespace {

using io::Op;

constexpr int kMaxTurns = 10'000'000;

}  // namespace

void SimEngine::Run(io::Loop& loop, Duration duration) {
  horizon_ = network_.now() + duration;
  idle_ = false;
  for (int turn = 0; !idle_; ++turn) {
    CULVERT_CHECK(turn < kMaxTurns);
    loop.RunOnce();
  }
}

bool SimEngine::HasWork() const {
  return !idle_ || woken_ || deadline_ <= network_.now() || HasCompletions();
}

void SimEngine::Begin(io::Descriptor& socket, Op op) {
  CULVERT_CHECK(!socket.InFlight(op) && !socket.cancelled());
  const auto place = std::ranges::lower_bound(descriptors_, socket.fd(), {}, &io::Descriptor::fd);
  if (place == descriptors_.end() || *place != &socket) descriptors_.insert(place, &socket);
  socket.Begin(op);
}

void SimEngine::Connect(io::Descriptor& socket, const SocketAddress& peer) {
  network_.Connect(socket.fd(), peer);
  Begin(socket, Op::kConnect);
}

void SimEngine::Receive(io::Descriptor& socket, std::size_t limit) {
  socket.set_receive_limit(limit);
  Begin(socket, Op::kReceive);
}

void SimEngine::Send(io::Descriptor& socket, const io::ByteQueue& queue) {
  socket.set_send_queue(queue);
  Begin(socket, Op::kSend);
}

Result<io::Accepted, int> SimEngine::Accept(io::Descriptor& listener) {
  if (EndOf(listener.fd()).queued.empty()) return std::unexpected(EAGAIN);
  const int fd = network_.Accept(listener.fd(), process_);
  return io::Accepted{UniqueFd(fd), EndOf(fd).peer->local};
}

Result<UniqueFd> SimEngine::Duplicate(const io::Descriptor& socket) {
  return UniqueFd(network_.Duplicate(socket.fd(), process_));
}

int SimEngine::SendWhatFits(io::Descriptor& socket, io::ByteQueue& queue) {
  while (!queue.empty() && !EndOf(socket.fd()).silent) {
    const int sent = network_.Send(socket.fd(), queue.Front());
    if (sent <= 0) return -sent;
    queue.Drop(static_cast<std::size_t>(sent));
  }
  return 0;
}

io::Forwarded SimEngine::Forward(io::Descriptor& from, io::Descriptor& to, std::size_t limit,
                                 io::ByteQueue& overflow) {
  SimSocket& source = EndOf(from.fd());
  if (!source.Readable()) return {-EAGAIN};
  if (source.inbox.empty()) return {source.TakeEnd()};
  const std::size_t size =
      Shorten(std::min(limit, source.inbox.size()), network_.counts().short_reads);
  const Bytes bytes = AsBytes(source.inbox).first(size);
  const int sent = network_.Send(to.fd(), bytes);
  overflow.Append(bytes.subspan(static_cast<std::size_t>(std::max(sent, 0))));
  source.inbox.erase(0, size);
  return {static_cast<int>(size), std::max(-sent, 0)};
}

io::SendProgress SimEngine::Progress(const io::Descriptor& socket) {
  if (!EndOf(socket.fd()).silent) return {};
  return {.unacknowledged_bytes = 1, .retrying = true, .silence = std::chrono::hours(1)};
}

void SimEngine::Close(io::Descriptor& socket, bool reset) {
  CULVERT_CHECK(!socket.AnyInFlight());
  std::erase(descriptors_, &socket);
  if (!socket.shared()) EndOf(socket.fd()).reset_on_close = reset;
  network_.Close(socket.fd());
}

bool SimEngine::Ready(const io::Descriptor& socket, Op op) const {
  if (!socket.InFlight(op)) return false;
  const SimSocket& state = network_.SocketOf(socket.fd());
  if (state.silent) return false;
  switch (op) {
    case Op::kConnect:
      return true;
    case Op::kSend:
      return state.Writable();
    case Op::kAwaitError:
      return state.error != 0;
    default:
      return state.Readable();
  }
}

bool SimEngine::HasCompletions(const io::Descriptor& socket) const {
  return socket.AnyInFlight() &&
         (socket.cancelled() ||
          std::ranges::any_of(io::kAllOps, [&](Op op) { return Ready(socket, op); }));
}

bool SimEngine::HasCompletions() const {
  return std::ranges::any_of(
      descriptors_, [this](const io::Descriptor* socket) { return HasCompletions(*socket); });
}

// The loop measures `timeout` from the start of its last turn.
void SimEngine::Wait(std::optional<Duration> timeout, io::List<io::Descriptor>& ready) {
  deadline_ = timeout ? last_read_time_ + *timeout : Instant::max();
  idle_ = false;
  if (!std::exchange(woken_, false) && !HasCompletions()) {
    if (!own_network_) horizon_ = network_.now();
    idle_ = deadline_ > horizon_;
    network_.AdvanceTo(std::max(network_.now(), std::min(deadline_, horizon_)));
  }
  if (idle_) return;
  buffers_left_ = receive_buffers_;
  std::vector<io::Descriptor*> batch;
  for (io::Descriptor* socket : descriptors_) {
    if (!socket->is_linked() && HasCompletions(*socket)) batch.push_back(socket);
  }
  std::ranges::shuffle(batch, random_);
  for (io::Descriptor* socket : batch) ready.push_back(*socket);
}

void SimEngine::Report(io::Descriptor& socket) {
  std::vector<Op> ops;
  std::ranges::copy_if(io::kAllOps, std::back_inserter(ops),
                       [&](Op op) { return socket.InFlight(op); });
  std::ranges::shuffle(ops, random_);
  SimNetwork::Counts& counts = network_.counts();
  for (const Op op : ops) {
    const bool ready = Ready(socket, op);
    const bool cancelled = socket.cancelled();
    if (random_.Below(4) == 0) {
      if (ready) ++counts.delayed_completions;
    } else if (cancelled && (!ready || random_.Below(2) != 0)) {
      socket.Complete(op, -ECANCELED);
    } else if (ready && op == Op::kReceive && buffers_left_ == 0) {
      ++counts.starved_receives;
    } else if (ready) {
      if (op == Op::kReceive) --buffers_left_;
      if (cancelled) ++counts.late_cancellations;
      Perform(socket, op);
    }
  }
}

void SimEngine::Perform(io::Descriptor& socket, Op op) {
  SimSocket& state = EndOf(socket.fd());
  if (op == Op::kConnect) return socket.Complete(op, -state.connect_error);
  if (op == Op::kAwaitData || op == Op::kAwaitReadable) return socket.Complete(op, 0);
  if (op == Op::kSend) {
    const Bytes front = socket.send_queue().Front();
    const std::size_t size = Shorten(front.size(), network_.counts().short_writes);
    return socket.Complete(op, network_.Send(socket.fd(), front.first(size)));
  }
  if (op == Op::kAwaitError) return socket.Complete(op, -std::exchange(state.error, 0));
  if (state.inbox.empty()) return socket.Complete(op, state.TakeEnd());
  const std::size_t size =
      Shorten(std::min<std::size_t>(state.inbox.size(), socket.receive_limit()),
              network_.counts().short_reads);
  const Bytes front = AsBytes(state.inbox).first(size);
  std::vector<std::uint8_t> buffer(front.begin(), front.end());
  state.inbox.erase(0, size);
  socket.Complete(op, static_cast<int>(size), buffer);
}

std::size_t SimEngine::Shorten(std::size_t size, std::uint64_t& count) {
  const std::size_t shortened = random_.Below(3) == 0 ? 1 + random_.Below(size) : size;
  if (shortened < size) ++count;
  return shortened;
}

WallTime SimEngine::WallNow() { return kNow + wall_jumps_; }

}  // namespace culvert::test
