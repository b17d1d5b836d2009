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
// A slowed relay reads this much at a time, and passes it on before it reads again.
constexpr std::size_t kSlowedReadBytes = 16 * kKiB;

}  // namespace

// One leg has failed, and what it had finished sending is still owed to the other.
struct Relay::DrainAfterFailure {
  DrainAfterFailure(Relay& relay, LegFailure cause)
      : failure(std::move(cause)),
        timer(relay.loop_, [&relay] { relay.AwaitDelivery(); }),
        last_progress(relay.loop_.now()) {}

  LegFailure failure;
  io::Timer timer;
  Backoff poll{kFirstPoll, kLongestPoll};
  Instant last_progress;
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
  if (sink == nullptr) return channel_->Pace(io::Channel::kAnyAmount, 0);
  std::size_t room = sink->Room();
  if (slowed) room = sink->Backlog() > 0 ? 0 : std::min(room, kSlowedReadBytes);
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
  relay_.BeginDrainAfterFailure(*this, Failure::OfSocket(EPIPE));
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
    state.discarded_data = drain_->discarded_data;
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
  if (!leg.ended_ && propagate_resets_) return Conclude({leg.end_, cause});
  if (!leg.ended_ && leg.other().channel_) leg.other().channel_->Finish();
  BeginDrainAfterFailure(leg, cause);
}

// A reset now would destroy bytes that were written before a clean close.
void Relay::BeginDrainAfterFailure(Leg& leg, const Failure& cause) {
  if (!drain_) drain_ = std::make_unique<DrainAfterFailure>(*this, LegFailure{leg.end_, cause});
  if (drain_->failure.end != leg.end_) return Conclude(drain_->failure);
  leg.other().Pace();
  AwaitDelivery();
}

void Relay::AwaitDelivery() {
  DrainAfterFailure& drain = *drain_;
  const Leg& remaining = drain.failure.end == RelayEnd::kClient ? server_ : client_;
  const std::size_t undelivered = remaining.channel_->Undelivered();
  if (undelivered != std::exchange(drain.undelivered, undelivered)) {
    drain.last_progress = loop_.now();
  }
  const bool delivered = undelivered == 0 && remaining.channel_->Finished();
  const bool stalled =
      drain.discarded_data && loop_.now() - drain.last_progress >= kStalledWriterTimeout;
  if (delivered || stalled) return Conclude(drain.failure);
  if (drain.timer.running()) return;
  drain.timer.Start(drain.poll.Next());
}

void Relay::Conclude(const LegFailure& failure) {
  close_cleanly_ = !propagate_resets_;
  owner_.OnRelayOver(failure);
}

}  // namespace culvert::proxy
