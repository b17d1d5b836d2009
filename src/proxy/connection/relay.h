// Joins two channels so that each application sees what a direct connection would have shown it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/failure.h"
#include "base/pinned.h"
#include "io/channel.h"
#include "io/loop.h"
#include "proxy/shared/relay_state.h"

namespace culvert::proxy {

// Each direction ends by itself, a reader paces its writer, and a failure arrives as a reset,
// behind the bytes that came before it. Destroying a relay that is not over resets both legs.
class Relay : Pinned {
 public:
  class Owner {
   public:
    virtual void OnRelayed(RelayEnd from, std::size_t bytes) = 0;
    // Reports the memory that both queues hold. Returns whether to queue as little as possible.
    [[nodiscard]] virtual bool OnQueued(std::size_t /*bytes*/) { return false; }
    // Returns what a handover moves together with the relay's channels.
    [[nodiscard]] virtual io::Movable* movable() = 0;
    // This is the last call, in which the owner destroys the relay.
    virtual void OnRelayOver(const std::optional<LegFailure>& failure) = 0;

   protected:
    Owner() = default;
    virtual ~Owner() = default;
  };

  // Without `propagate_resets`, one leg's failure reaches the other as a clean end.
  Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
        io::Handle<io::Channel> server, bool propagate_resets);
  // Carries on an exported relay. The channel of a leg that had failed may be null.
  Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
        io::Handle<io::Channel> server, bool propagate_resets, const RelayState& state);
  ~Relay();

  [[nodiscard]] RelayState Export() const;
  // Returns the client's channel and the server's. One that has failed is null.
  [[nodiscard]] std::array<io::Channel*, 2> channels() const {
    return {client_.channel_.get(), server_.channel_.get()};
  }

 private:
  class Leg final : public io::Channel::Listener {
   public:
    Leg(Relay& relay, RelayEnd end, io::Handle<io::Channel> channel, bool ended);
    ~Leg() override = default;

    void OnData(MutableBytes data) override;
    void OnForwarded(std::size_t bytes) override;
    void OnEnd() override;
    void OnWritable() override;
    void OnWritesRefused() override;
    [[nodiscard]] bool OnReset() override;
    void OnFailed(const Failure& cause) override;
    [[nodiscard]] io::Movable* movable() override { return relay_.owner_.movable(); }

   private:
    friend Relay;

    [[nodiscard]] Leg& other() const {
      return end_ == RelayEnd::kClient ? relay_.server_ : relay_.client_;
    }
    // Returns where its bytes go, or null if nobody takes them any more.
    [[nodiscard]] io::Channel* Sink() const;
    [[nodiscard]] std::size_t Footprint() const { return channel_ ? channel_->Footprint() : 0; }
    void Pace();

    Relay& relay_;
    io::Handle<io::Channel> channel_;  // Null once it has failed.
    RelayEnd end_;
    bool ended_;
  };
  struct DrainAfterFailure;

  void CheckOver();
  void OnLegFailed(Leg& leg, const Failure& cause);
  // If the leg is `unfinished`, the other gets a reset and no end of stream.
  void BeginDrainAfterFailure(Leg& leg, const Failure& cause, bool unfinished);
  void AwaitDelivery();
  void Conclude(const LegFailure& failure);

  io::Loop& loop_;
  Owner& owner_;
  Leg client_;
  Leg server_;
  std::unique_ptr<DrainAfterFailure> drain_;
  bool propagate_resets_;
  bool close_cleanly_ = false;
};

}  // namespace culvert::proxy
