#include "proxy/connection/relay.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#include "base/backoff.h"
#include "io/socket.h"

namespace culvert::proxy {
namespace {

// The kernel has no event for "everything is acknowledged".
constexpr Duration kFirstPoll = std::chrono::milliseconds(2);
constexpr Duration kLongestPoll = std::chrono::seconds(1);
// An application gets this long if it writes to a leg that has gone, and reads nothing meanwhile.
constexpr Duration kStalledWriterTimeout = std::chrono::seconds(60);
// A reset waits for the bytes that came before it while they move, but no longer than the second
// of these. A reader that has stopped must learn of it too.
constexpr Duration kStalledResetTimeout = std::chrono::seconds(1);
constexpr Duration kLongestResetDelay = std::chrono::seconds(10);
constexpr Duration kLongestResetPoll = std::chrono::milliseconds(50);
// This much of what preceded a reset is queued even on a congested tunnel. It is usually the
// reason.
constexpr std::size_t kLastAnswerBytes = 64 * kKiB;
// This backlog is more than any window, so a stream gives no credit.
constexpr std::size_t kAllUnread = UINT32_MAX;
// A slowed relay reads this much at a time, and passes it on before it reads again.
constexpr std::size_t kSlowedReadBytes = 16 * kKiB;

}  // namespace

// One leg has failed, and what it had sent is still owed to the other.
struct Relay::DrainAfterFailure {
  DrainAfterFailure(Relay& relay, LegFailure cause)
      : failure(std::move(cause)),
        timer(relay.loop_, [&relay] { relay.AwaitDelivery(); }),
        last_progress(relay.loop_.now()) {}

  LegFailure failure;
  io::Timer timer;
  Backoff poll{kFirstPoll, kLongestPoll};
  Instant last_progress;
  std::optional<Instant> reset_at;  // It is set if the leg was reset before it had finished.
  std::size_t undelivered = 0;
  bool discarded_data = false;
};

Relay::Leg::Leg(Relay& relay, RelayEnd end, io::Handle<io::Channel> channel, bool ended)
    : relay_(relay), channel_(std::move(channel)), end_(end), ended_(ended) {
  if (channel_) channel_->Listen(*this);
}

io::Channel* Relay::Leg::Sink() const {
  const bool refuses = relay_.drain_ && relay_.drain_->failure.end != end_;
  return refuses ? nullptr : other().channel_.get();
}

void Relay::Leg::Pace() {
  const bool slowed = relay_.owner_.OnQueued(Footprint() + other().Footprint());
  if (ended_ || !channel_) return;
  io::Channel* sink = Sink();
  // A writer must not get the idea that a peer which has reset still takes its bytes.
  if (sink == nullptr && relay_.drain_->reset_at) return channel_->Pace(0, kAllUnread);
  if (sink == nullptr) return channel_->Pace(io::Channel::kAnyAmount, 0);
  std::size_t room = sink->Room();
  if (slowed) room = sink->Backlog() > 0 ? 0 : std::min(room, kSlowedReadBytes);
  if (relay_.drain_ && relay_.drain_->reset_at && sink->Backlog() < kLastAnswerBytes) {
    room = std::max(room, kLastAnswerBytes);
  }
  channel_->Pace(room, sink->Backlog());
}

void Relay::Leg::OnData(MutableBytes data) {
  if (io::Channel* sink = Sink()) {
    sink->Write(data);
    return OnForwarded(data.size());
  }
  relay_.drain_->discarded_data = true;
  Pace();
}

void Relay::Leg::OnForwarded(std::size_t bytes) {
  relay_.owner_.OnRelayed(end_, bytes);
  if (relay_.drain_) relay_.drain_->last_progress = relay_.loop_.now();
  Pace();
}

void Relay::Leg::OnEnd() {
  ended_ = true;
  if (other().channel_) other().channel_->Finish();
  relay_.CheckOver();
}

void Relay::Leg::OnWritable() {
  other().Pace();
  relay_.CheckOver();
}

void Relay::Leg::OnWritesRefused() {
  relay_.BeginDrainAfterFailure(*this, Failure::OfSocket(EPIPE), /*unfinished=*/false);
}

bool Relay::Leg::OnReset() {
  if (Sink() == nullptr) return false;
  if (!relay_.drain_ || (relay_.propagate_resets_ && !relay_.drain_->reset_at)) {
    relay_.BeginDrainAfterFailure(*this, Failure::OfSocket(ECONNRESET), relay_.propagate_resets_);
  }
  return true;
}

void Relay::Leg::OnFailed(const Failure& cause) { relay_.OnLegFailed(*this, cause); }

Relay::Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server, bool propagate_resets)
    : Relay(loop, owner, std::move(client), std::move(server), propagate_resets, RelayState()) {}

Relay::Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server, bool propagate_resets, const RelayState& state)
    : loop_(loop),
      owner_(owner),
      client_(*this, RelayEnd::kClient, std::move(client), state.client_ended),
      server_(*this, RelayEnd::kServer, std::move(server), state.server_ended),
      propagate_resets_(propagate_resets) {
  if (state.failure) {
    drain_ = std::make_unique<DrainAfterFailure>(*this, *state.failure);
    drain_->discarded_data = state.discarded_data;
    const Leg& failed = state.failure->end == RelayEnd::kClient ? client_ : server_;
    if (!failed.channel_ && !failed.ended_ && propagate_resets) drain_->reset_at = loop.now();
    drain_->timer.Start(kFirstPoll);
  }
  if (client_.channel_ && server_.channel_)
    io::Socket::Couple(*client_.channel_, *server_.channel_);
  client_.Pace();
  server_.Pace();
}

RelayState Relay::Export() const {
  RelayState state{.client_ended = client_.ended_, .server_ended = server_.ended_};
  if (drain_) {
    state.failure = drain_->failure;
    // This bounds the wait in a release that does not hold resets back.
    state.discarded_data = drain_->discarded_data || drain_->reset_at;
  }
  return state;
}

Relay::~Relay() {
  if (close_cleanly_) return;
  if (client_.channel_) client_.channel_->ResetOnRelease();
  if (server_.channel_) server_.channel_->ResetOnRelease();
}

void Relay::CheckOver() {
  if (drain_) return AwaitDelivery();
  if (!client_.ended_ || !server_.ended_) return;
  if (!client_.channel_->Finished() || !server_.channel_->Finished()) return;
  close_cleanly_ = true;
  owner_.OnRelayOver(std::nullopt);
}

void Relay::OnLegFailed(Leg& leg, const Failure& cause) {
  leg.channel_.reset();
  const bool unfinished = !leg.ended_ && propagate_resets_;
  if (unfinished) {
    const io::Channel* sink = leg.Sink();
    const bool owed = cause.reason == Reason::kReset && sink != nullptr && sink->Undelivered() > 0;
    if (!owed) return Conclude({leg.end_, cause});
  } else if (!leg.ended_ && leg.other().channel_) {
    leg.other().channel_->Finish();
  }
  BeginDrainAfterFailure(leg, cause, unfinished);
}

// A reset now would destroy bytes that a direct connection would have delivered.
void Relay::BeginDrainAfterFailure(Leg& leg, const Failure& cause, bool unfinished) {
  if (!drain_) drain_ = std::make_unique<DrainAfterFailure>(*this, LegFailure{leg.end_, cause});
  if (drain_->failure.end != leg.end_) return Conclude(drain_->failure);
  if (unfinished && !drain_->reset_at) {
    drain_->reset_at = drain_->last_progress = loop_.now();
    leg.Pace();
  }
  leg.other().Pace();
  AwaitDelivery();
}

void Relay::AwaitDelivery() {
  DrainAfterFailure& drain = *drain_;
  const Leg& failed = drain.failure.end == RelayEnd::kClient ? client_ : server_;
  const io::Channel& remaining = *failed.other().channel_;
  const Instant now = loop_.now();
  const std::size_t undelivered = remaining.Undelivered();
  if (undelivered != std::exchange(drain.undelivered, undelivered)) drain.last_progress = now;
  const Duration stall = now - drain.last_progress;
  const bool all_read = drain.reset_at ? !failed.channel_ : remaining.Finished();
  const bool late =
      drain.reset_at ? stall >= kStalledResetTimeout || now - *drain.reset_at >= kLongestResetDelay
                     : drain.discarded_data && stall >= kStalledWriterTimeout;
  if ((all_read && undelivered == 0) || late) return Conclude(drain.failure);
  if (drain.timer.running()) return;
  drain.timer.Start(std::min(drain.poll.Next(), drain.reset_at ? kLongestResetPoll : kLongestPoll));
}

void Relay::Conclude(const LegFailure& failure) {
  close_cleanly_ = !propagate_resets_;
  owner_.OnRelayOver(failure);
}

}  // namespace culvert::proxy
