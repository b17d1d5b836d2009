#include "io/socket.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/check.h"

namespace culvert::io {
namespace {

// A writer is offered one read's worth until the backlog passes one and a half, so that the next
// read overlaps the previous send.
constexpr std::size_t kRoomBytes = 128 * kKiB;
static_assert(kRoomBytes <= kMaxReceiveBytes);
constexpr std::size_t kBacklogLimitBytes = kRoomBytes * 3 / 2;
// Smaller reads are cheaper to copy, in the ring, than to forward with two system calls.
constexpr int kBulkBytes = 16 * kKiB;
// Each read costs a window update, so a partner that keeps up is given all that there is.
constexpr std::size_t kForwardBytes = 512 * kKiB;
// A fast socket may come to hold this in its receive buffer and its partner's send queue together.
constexpr std::size_t kFastSocketBytes = 10 * kMiB;
// The kernel grows a receive buffer only as it is read, and by default never past the second.
constexpr std::size_t kBytesBetweenLimits = 32 * kKiB;
constexpr std::size_t kLargestTunedBuffer = 32 * kMiB;

}  // namespace

Handle<Socket> Socket::Adopt(Loop& loop, UniqueFd connected) {
  return Handle<Socket>(new Socket(loop, std::move(connected)));
}

Handle<Socket> Socket::Dial(Loop& loop, UniqueFd fd, const SocketAddress& peer) {
  Handle<Socket> socket = Adopt(loop, std::move(fd));
  loop.engine().Connect(*socket, peer);
  return socket;
}

Handle<Socket> Socket::Import(Loop& loop, SocketState state, StallMonitor& monitor) {
  Handle<Socket> socket = Adopt(loop, std::move(state.fd));
  socket->Disown();
  socket->frozen_ = true;
  socket->unsent_limited_ = true;  // The predecessor may have been short of memory.
  socket->outgoing().Append(state.unsent);
  // After the end, nobody will ask it for data again, and it must still notice a reset.
  socket->reading_started_ = socket->reading_over_ = state.reading_over;
  socket->finish_asked_ = state.finish_asked;
  socket->end_sent_ = state.end_sent;
  socket->refusal_reported_ = state.writes_refused;
  if (state.writes_refused) socket->error_ = EPIPE;
  socket->receive_buffer_.SetStage(state.receive_buffer);
  if (state.monitored) socket->MonitorWith(monitor);
  return socket;
}

Failure Socket::DescribeTimeout() const {
  return Failure::OfPeer(Reason::kTimeout, "io error: connection timed out");
}

Result<ChannelState> Socket::Export(const StreamReferences& /*streams*/) {
  Result<UniqueFd> copy = engine().Duplicate(*this);
  if (!copy) return std::unexpected(copy.error());
  return SocketState{.fd = std::move(*copy),
                     .unsent = error_ == 0 ? outgoing().Share() : SharedBytes(),
                     .reading_over = reading_over_,
                     .finish_asked = finish_asked_,
                     .end_sent = end_sent_,
                     .writes_refused = error_ != 0,
                     .monitored = monitor_ != nullptr,
                     .receive_buffer = receive_buffer_.stage()};
}

void Socket::Freeze() {
  frozen_ = true;
  if (Failing()) return loop().Defer(*this);
  if (AnyInFlight() && !cancelled()) engine().Cancel(*this);
}

void Socket::Thaw() {
  frozen_ = false;
  // Bytes may be in flight, whichever process sent them.
  if (monitor_ != nullptr) monitor_->NoteSend(*this);
  if (meter_ != nullptr) meter_->Note(*this);
  loop().Defer(*this);
}

bool Socket::Quiesced() const {
  return frozen_ && !Failing() && !failure_reported_ && !AnyInFlight() && !Task::is_linked();
}

bool Socket::MayStartOperations() {
  if (cancelled() && !AnyInFlight()) set_cancelled(false);
  return !cancelled() && (!frozen_ || Failing());
}

void Socket::Couple(Channel& a, Channel& b) {
  Socket* first = a.SpliceEnd();
  Socket* second = b.SpliceEnd();
  if (first == nullptr || second == nullptr) return;
  first->partner_ = second;
  second->partner_ = first;
  first->set_finds_urgent(true);
  second->set_finds_urgent(true);
}

void Socket::Pace(std::size_t room, std::size_t /*backlog*/) {
  reading_started_ = true;
  if (Receiving()) return;
  room_ = static_cast<std::uint32_t>(std::min(room, kMaxReceiveBytes));
  loop().Defer(*this);
}

std::size_t Socket::Room() {
  return error_ != 0 || Backlog() < kBacklogLimitBytes ? kRoomBytes : 0;
}

std::size_t Socket::Undelivered() const {
  return error_ != 0 ? 0 : Backlog() + Progress().unacknowledged_bytes;
}

void Socket::Write(Bytes bytes) {
  if (error_ != 0) return;
  loop().Defer(*this);
  LimitUnsent();
  const MutableBytes lent = MaySendAtOnce() ? loop().loan().Lend(bytes, *this) : MutableBytes();
  if (lent.empty()) return outgoing().Append(bytes);
  outgoing().Borrow(lent);
}

bool Socket::MaySendAtOnce() {
  return error_ == 0 && !retired() && !frozen_ && !shared() && !InFlight(Op::kSend) &&
         !InFlight(Op::kConnect) && urgent_end() == 0;
}

// A fast partner has reserved a large queue, and keeps it.
void Socket::LimitUnsent() {
  if (meter_ == nullptr || shared() || meter_->account().slowed() == unsent_limited_) return;
  if (!unsent_limited_ && partner_ != nullptr && partner_->receive_buffer_.fast()) return;
  unsent_limited_ = !unsent_limited_;
  engine().LimitUnsent(*this, meter_->account().UnsentAllowance());
}

// A socket starts its sends and frees itself only at the end of the turn, so never during a loan.
void Socket::OnLoanEnded() {
  CULVERT_CHECK(!InFlight(Op::kSend));
  const bool sends = MaySendAtOnce();
  const std::size_t backlog = Backlog();
  if (sends) NoteError(engine().SendWhatFits(*this, outgoing()));
  outgoing().CopyBorrowed();
  if (!sends) return;
  NoteMoved(backlog - Backlog());
  if (monitor_ != nullptr) monitor_->NoteSend(*this);
  listener()->OnWritable();
}

void Socket::Finish() {
  finish_asked_ = true;
  loop().Defer(*this);
}

void Socket::Release() {
  ForgetListener();
  StopMonitoring();
  if (SocketMeter* meter = std::exchange(meter_, nullptr)) {
    meter->Forget(*this);
    if (receive_buffer_.fast()) meter->account().ReturnBuffers(kFastSocketBytes);
  }
  if (partner_ != nullptr) std::exchange(partner_, nullptr)->partner_ = nullptr;
  Retire();
}

void Socket::CloseNow() {
  if (error_ == 0 && !shared()) engine().SendWhatFits(*this, outgoing());
  engine().Close(*this, reset_on_release_ || !finish_asked_ || Backlog() > 0 || error_ != 0);
}

void Socket::OnStalled() {
  NoteError(ETIMEDOUT);
  reading_over_ = true;
  loop().Defer(*this);
}

void Socket::NoteError(int code) {
  if (error_ == 0) error_ = code;
}

void Socket::OnCompletion(Op op, int result, MutableBytes received) {
  loop().Defer(*this);
  if (op == Op::kSend && result > 0) {
    const auto sent = static_cast<std::uint32_t>(result);
    outgoing().Drop(sent);
    set_urgent_end(urgent_end() - std::min(urgent_end(), sent));
    NoteMoved(sent);
  }
  if (retired() || failure_reported_) return;
  if (result == -ECANCELED && cancelled()) {
    // Freeze() cancelled it. What the reader had asked for still stands.
    if (op == Op::kReceive) room_ = receive_limit();
    return;
  }
  // A send made at once may have met the reset after this receive did, and so got only EPIPE.
  if (op == Op::kReceive && result < 0 && error_ == EPIPE) error_ = 0;
  if (result < 0) NoteError(-result);
  if (op == Op::kReceive) return OnReceived(result, received);
  if (op == Op::kAwaitData) return OnDataAwaited();
  if (op == Op::kConnect) {
    // A reset can overtake the news of a connection that was made, and bytes may precede it.
    const bool was_made = result == 0 || result == -ECONNRESET || result == -EPIPE;
    if (was_made) return listener()->OnOpened();
    reading_over_ = true;
  } else if (op == Op::kSend || result < 0) {
    listener()->OnWritable();
  }
}

void Socket::OnReceived(int result, MutableBytes received) {
  bulk_ = result >= kBulkBytes;
  if (result > 0) {
    NoteRead(result);
    Loan& loan = loop().loan();
    loan.Begin(received);
    listener()->OnData(received);
    if (received_urgent() && partner_ != nullptr) partner_->set_urgent_end(partner_->Backlog());
    return loan.End();
  }
  reading_over_ = true;
  // The kernel reports an error once, and an end of stream after that. Only EPIPE says that the
  // peer did finish, before it refused our bytes.
  if (result == 0 && (error_ == 0 || error_ == EPIPE)) listener()->OnEnd();
}

void Socket::NoteRead(int bytes) {
  const auto count = static_cast<std::size_t>(bytes);
  NoteMoved(count);
  const bool faces_network = receive_buffer_.stage() == ReceiveBuffer::Stage::kUnmanaged;
  if (faces_network && meter_ != nullptr) LimitReceiveBuffer(count);
  // A tunnel's socket, which has no partner, is never spliced.
  if (faces_network && partner_ == nullptr) return;
  const auto reserve = [this] {
    return meter_ == nullptr || meter_->account().ReserveBuffers(kFastSocketBytes);
  };
  std::optional<std::size_t> size = receive_buffer_.NoteRead(count, loop().now(), reserve);
  if (!size) return;
  if (meter_ != nullptr && !receive_buffer_.fast()) {
    size = std::min(*size, meter_->account().ReceiveBufferAllowance() / 2);
  }
  engine().SetReceiveBuffer(*this, *size);
}

void Socket::LimitReceiveBuffer(std::size_t bytes_read) {
  const std::size_t total = bytes_since_limit_ + bytes_read;
  bytes_since_limit_ = total < kBytesBetweenLimits ? static_cast<std::uint16_t>(total) : 0;
  if (bytes_since_limit_ > 0) return;
  const std::size_t allowance = meter_->account().ReceiveBufferAllowance();
  if (allowance >= kLargestTunedBuffer && !receive_buffer_held_) return;
  receive_buffer_held_ = engine().LimitReceiveBuffer(*this, allowance, receive_buffer_held_);
}

// Forwarded bytes would overtake any that the partner still has to send.
bool Socket::MayForward() const {
  return bulk_ && error_ == 0 && partner_ != nullptr && partner_->error_ == 0 &&
         partner_->Backlog() == 0;
}

// The end of the stream, and anything out of the ordinary, is left for a receive to report.
void Socket::OnDataAwaited() {
  if (!MayForward()) return;
  Socket& sink = *partner_;
  // A reader that asks for less than usual is short of memory, and must get no more.
  const bool ample = receive_buffer_.fast() && partner_kept_up_ && room_ >= kRoomBytes;
  const std::size_t limit = loop().ReadSize(ample ? kForwardBytes : room_);
  sink.LimitUnsent();
  const auto [received, send_error] = engine().Forward(*this, sink, limit, sink.outgoing());
  const bool second_miss = found_nothing_;
  found_nothing_ = received == -EAGAIN;
  bulk_ = received >= kBulkBytes || (found_nothing_ && !second_miss);
  if (received < 0 && received != -EAGAIN) NoteError(-received);
  if (received <= 0) return;
  NoteRead(received);
  partner_kept_up_ = sink.Backlog() < room_;
  sink.NoteMoved(static_cast<std::size_t>(received));
  sink.NoteError(send_error);
  if (sink.monitor_ != nullptr) sink.monitor_->NoteSend(sink);
  loop().Defer(sink);
  room_ = 0;
  listener()->OnForwarded(static_cast<std::size_t>(received));
}

// What arrived before an error is still delivered: all of it if the peer closed cleanly, else as
// much as the reader takes without pausing.
bool Socket::FailureIsDue() const {
  if (error_ == 0) return false;
  return reading_over_ || (error_ != EPIPE && !Receiving());
}

// A handover does not wait for a slow reader, so a frozen socket asks only once.
bool Socket::ListenerTakesTheRest() {
  if (error_ != ECONNRESET || reading_over_ || reset_reported_frozen_) return false;
  if (engine().Unread(*this) == 0) return false;
  reset_reported_frozen_ = frozen_;
  if (frozen_) loop().Defer(*this);
  return listener()->OnReset();
}

void Socket::Advance() {
  if (failure_reported_ || InFlight(Op::kConnect)) return;
  const bool had_finished = end_sent_;
  const bool may_start = MayStartOperations();
  if (may_start) {
    AdvanceSending();
    AdvanceReceiving();
  }
  if (FailureIsDue() && (may_start || reading_over_)) {
    if (ListenerTakesTheRest()) return;
    failure_reported_ = true;
    listener()->OnFailed(Failure::OfSocket(error_));
  } else if (error_ == EPIPE && !refusal_reported_) {
    refusal_reported_ = true;
    listener()->OnWritesRefused();
  } else if (end_sent_ && !had_finished) {
    listener()->OnWritable();
  }
}

void Socket::AdvanceSending() {
  if (InFlight(Op::kSend)) return;
  if (error_ != 0) return outgoing().Clear();
  if (Backlog() > 0) {
    engine().Send(*this, outgoing());
    if (monitor_ != nullptr) monitor_->NoteSend(*this);
  } else if (finish_asked_ && !end_sent_) {
    engine().ShutdownWrite(*this);
    end_sent_ = true;
  }
}

void Socket::AdvanceReceiving() {
  if (Receiving() || !reading_started_) return;
  if (room_ > 0 && !reading_over_) {
    if (MayForward()) return engine().AwaitData(*this);
    // A copy made now would keep the partner's queue from ever emptying. Its send will wake us.
    const bool waits_for_partner =
        bulk_ && error_ == 0 && partner_ != nullptr && partner_->error_ == 0;
    if (!waits_for_partner)
      return engine().Receive(*this, loop().ReadSize(std::exchange(room_, 0)));
  }
  if (meter_ != nullptr && !reading_over_) meter_->Note(*this);
  // With no receive in flight, nothing else would notice a reset or a failed keepalive.
  const bool all_over = reading_over_ && end_sent_;
  if (error_ == 0 && !all_over && !InFlight(Op::kAwaitError)) engine().AwaitError(*this);
}

}  // namespace culvert::io
