// Joins two channels so that each application sees what a direct connection would have shown it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/pinned.h"
#include "io/channel.h"
#include "io/loop.h"

namespace culvert::proxy {

// Each direction ends by itself, a reader paces its writer, and a failure arrives as a reset.
// Destroying a relay that is not over resets both sides.
class Relay : Pinned {
 public:
  enum class End : std::uint8_t { kClient, kServer };

  struct Failure {
    End end;
    Error error;
  };

  // All that another process needs to carry it on, apart from its channels.
  struct State {
    bool client_ended = false;
    bool server_ended = false;
    // One side has failed, and what it had finished sending is still owed to the other.
    std::optional<Failure> failure;
    bool discarded_data = false;
  };

  class Owner {
   public:
    virtual void OnRelayed(End from, std::size_t bytes) = 0;
    // The memory that both directions' queues hold. Returns whether to queue as little as possible.
    [[nodiscard]] virtual bool OnQueued(std::size_t /*bytes*/) { return false; }
    // The last call, in which the owner destroys the relay.
    virtual void OnRelayOver(const std::optional<Failure>& failure) = 0;

   protected:
    Owner() = default;
    virtual ~Owner() = default;
  };

  // Without `propagate_resets`, one side's failure reaches the other as a clean end.
  Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
        io::Handle<io::Channel> server, bool propagate_resets);
  // The side of the state's failure may be null.
  Relay(io::Loop& loop, Owner& owner, io::Handle<io::Channel> client,
        io::Handle<io::Channel> server, bool propagate_resets, const State& state);
  ~Relay();

  [[nodiscard]] State Export() const;
  // The client's and the server's. One that has failed is null.
  [[nodiscard]] std::array<io::Channel*, 2> channels() const {
    return {client_.channel_.get(), server_.channel_.get()};
  }
  // Null unless a relay reads the channel.
  [[nodiscard]] static Owner* OwnerOf(const io::Channel& channel);

 private:
  class Side final : public io::Channel::Listener {
   public:
    Side(Relay& relay, End end, io::Handle<io::Channel> channel, bool ended);
    ~Side() override = default;

    void OnData(MutableBytes data) override;
    void OnForwarded(std::size_t bytes) override;
    void OnEnd() override;
    void OnWritable() override;
    void OnWritesRefused() override;
    void OnFailed(const Error& error) override;

   private:
    friend Relay;

    [[nodiscard]] Side& other() const {
      return end_ == End::kClient ? relay_.server_ : relay_.client_;
    }
    // Where its bytes go, or null if nobody takes them any more.
    [[nodiscard]] io::Channel* Sink() const;
    [[nodiscard]] std::size_t Footprint() const { return channel_ ? channel_->Footprint() : 0; }
    void Pace();

    Relay& relay_;
    io::Handle<io::Channel> channel_;  // Null once it has failed.
    End end_;
    bool ended_;
  };
  struct Aftermath;

  void CheckOver();
  void OnSideFailed(Side& side, const Error& error);
  void BeginDrainAfterFailure(Side& side, const Error& error);
  void AwaitDelivery();
  void Conclude(const Failure& failure);

  io::Loop& loop_;
  Owner& owner_;
  Side client_;
  Side server_;
  std::unique_ptr<Aftermath> aftermath_;
  bool propagate_resets_;
  bool spare_reset_ = false;
};

}  // namespace culvert::proxy
