#include "proxy/connection/relay.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#include "io/socket.h"

namespace culvert::proxy {
namespace {

// The kernel has no event for "everything is acknowledged".
constexpr Duration kFirstPoll = std::chrono::milliseconds(2);
constexpr Duration kLongestPoll = std::chrono::seconds(1);
// For an application that writes to a side that has gone, and reads nothing of what is left for it.
constexpr Duration kStalledWriterTimeout = std::chrono::seconds(60);
// One read of a relay that is slowed. The next waits until this one has been passed on.
constexpr std::size_t kSlowedReadBytes = 16 * kKiB;

}  // namespace

// One side has failed, and what it had finished sending is still owed to the other.
struct Relay::Aftermath {
  Aftermath(Relay& relay, Failure cause)
      : failure(std::move(cause)),
        timer(relay.loop_, [&relay] { relay.AwaitDelivery(); }),
        last_progress(relay.loop_.now()) {}

  Failure failure;
  io::Timer timer;
  Duration poll = kFirstPoll;
  Instant last_progress;
  std::size_t undelivered = 0;
  bool discarded_data = false;
};

Relay::Side::Side(Relay& relay, End end, io::Handle<io::Channel> channel, bool ended)
    : relay_(relay), channel_(std::move(channel)), end_(end), ended_(ended) {
  if (channel_) channel_->Listen(*this);
}

io::Channel* Relay::Side::Sink() const {
  const bool refuses = relay_.aftermath_ && relay_.aftermath_->failure.end != end_;
  return refuses ? nullptr : other().channel_.get();
}

void Relay::Side::Pace() {
  const bool slowed = relay_.owner_.OnQueued(Footprint() + other().Footprint());
  if (ended_ || !channel_) return;
  io::Channel* sink = Sink();
  if (sink == nullptr) return channel_->Pace(io::Channel::kAnyAmount, 0);
  std::size_t room = sink->Room();
  if (slowed) room = sink->Backlog() > 0 ? 0 : std::min(room, kSlowedReadBytes);
  channel_->Pace(room, sink->Backlog());
}

void Relay::Side::OnData(MutableBytes data) {
  if (io::Channel* sink = Sink()) {
    sink->Write(data);
    return OnForwarded(data.size());
  }
  relay_.aftermath_->discarded_data = true;
  Pace();
}

void Relay::Side::OnForwarded(std::size_t bytes) {
  relay_.owner_.OnRelayed(end_, bytes);
  if (relay_.aftermath_) relay_.aftermath_->last_progress = relay_.loop_.now();
  Pace();
}

void Relay::Side::OnEnd() {
  ended_ = true;
  if (other().channel_) other().channel_->Finish();
  relay_.CheckOver();
}

void Relay::Side::OnWritable() {
  other().Pace();
  relay_.CheckOver();
}

void Relay::Side::OnWritesRefused() {
  relay_.BeginDrainAfterFailure(*this, {ErrnoText(EPIPE), EPIPE});
}

void Relay::Side::OnFailed(const Error& error) { relay_.OnSideFailed(*this, error); }

Relay::Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server, bool propagate_resets)
    : Relay(loop, owner, std::move(client), std::move(server), propagate_resets, State()) {}

Relay::Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
             io::Handle<io::Channel> server, bool propagate_resets, const State& state)
    : loop_(loop),
      owner_(owner),
      client_(*this, End::kClient, std::move(client), state.client_ended),
      server_(*this, End::kServer, std::move(server), state.server_ended),
      propagate_resets_(propagate_resets) {
  if (state.failure) {
    aftermath_ = std::make_unique<Aftermath>(*this, *state.failure);
    aftermath_->discarded_data = state.discarded_data;
    aftermath_->timer.Start(kFirstPoll);
  }
  if (client_.channel_ && server_.channel_)
    io::Socket::Couple(*client_.channel_, *server_.channel_);
  client_.Pace();
  server_.Pace();
}

Relay::State Relay::Export() const {
  State state{.client_ended = client_.ended_, .server_ended = server_.ended_};
  if (aftermath_) {
    state.failure = aftermath_->failure;
    state.discarded_data = aftermath_->discarded_data;
  }
  return state;
}

Relay::Owner* Relay::OwnerOf(const io::Channel& channel) {
  const auto* side = dynamic_cast<const Side*>(channel.listener());
  return side != nullptr ? &side->relay_.owner_ : nullptr;
}

Relay::~Relay() {
  if (spare_reset_) return;
  if (client_.channel_) client_.channel_->ResetOnRelease();
  if (server_.channel_) server_.channel_->ResetOnRelease();
}

void Relay::CheckOver() {
  if (aftermath_) return AwaitDelivery();
  if (!client_.ended_ || !server_.ended_) return;
  if (!client_.channel_->Finished() || !server_.channel_->Finished()) return;
  spare_reset_ = true;
  owner_.OnRelayOver(std::nullopt);
}

void Relay::OnSideFailed(Side& side, const Error& error) {
  side.channel_.reset();
  if (!side.ended_ && propagate_resets_) return Conclude({side.end_, error});
  if (!side.ended_ && side.other().channel_) side.other().channel_->Finish();
  BeginDrainAfterFailure(side, error);
}

// A reset now would destroy bytes that were written before a clean close.
void Relay::BeginDrainAfterFailure(Side& side, const Error& error) {
  if (!aftermath_) aftermath_ = std::make_unique<Aftermath>(*this, Failure{side.end_, error});
  if (aftermath_->failure.end != side.end_) return Conclude(aftermath_->failure);
  side.other().Pace();
  AwaitDelivery();
}

void Relay::AwaitDelivery() {
  Aftermath& aftermath = *aftermath_;
  const Side& survivor = aftermath.failure.end == End::kClient ? server_ : client_;
  const std::size_t undelivered = survivor.channel_->Undelivered();
  if (undelivered != std::exchange(aftermath.undelivered, undelivered)) {
    aftermath.last_progress = loop_.now();
  }
  const bool delivered = undelivered == 0 && survivor.channel_->Finished();
  const bool hopeless =
      aftermath.discarded_data && loop_.now() - aftermath.last_progress >= kStalledWriterTimeout;
  if (delivered || hopeless) return Conclude(aftermath.failure);
  if (aftermath.timer.running()) return;
  aftermath.timer.Start(aftermath.poll);
  aftermath.poll = std::min(aftermath.poll * 2, kLongestPoll);
}

void Relay::Conclude(const Failure& failure) {
  spare_reset_ = !propagate_resets_;
  owner_.OnRelayOver(failure);
}

}  // namespace culvert::proxy
