// The state machine that holds a client while its server is found and dialled.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/failure.h"
#include "io/channel.h"
#include "proxy/pod/flow.h"
#include "proxy/shared/connection_path.h"
#include "proxy/shared/waiter.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// Each event is handled by a function that returns the next state. Only this class acts on that
// state, so a set-up is never destroyed while one of its handlers runs.
//
//   kNew, kAwaiting*  --Route()-->  kAwaiting*, kResolving, kDialling or kRefused
//   kResolving        --answer-->   kAwaitingCertificate, kDialling or kRefused
//   kDialling         --opened-->   kEstablished or kRefused
//   kResolving, kDialling  --failure or timeout-->  another attempt, or kRefused
//   any state         --the client fails-->  kAbandoned
//
// It reads no byte of the client's, so any attempt can be given up for another. It ends in exactly
// one line of the access log, or in a Connection.
class Setup : public Flow {
 public:
  enum class State : std::uint8_t {
    kNew,
    kAwaitingRecord,
    kAwaitingResource,  // Only with on-demand xDS.
    kAwaitingCertificate,
    kAwaitingPolicy,
    kResolving,  // The next hop has a hostname.
    kDialling,
    // The rest are final.
    kEstablished,
    kRefused,
    kAbandoned,
  };

  // Starts the machine, and may end the flow.
  void Start() { Enter(Route()); }
  // This replaces Start() for a connection that must not be routed. It ends the flow.
  void Reject(const Failure& failure) { Enter(Refuse(failure)); }

  [[nodiscard]] io::Movable* movable() final { return nullptr; }
  void OnCut(std::string_view cause, log::Level level) final;
  [[nodiscard]] std::size_t Queued() const final {
    return Flow::Queued() + context().budget.ChargeForSockets(client_->KernelFootprint());
  }

 protected:
  Setup(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client, bool holds_socket);

  // Decides afresh what to do. It runs at the start and after each wait, because the snapshot may
  // have changed meanwhile.
  [[nodiscard]] virtual State Route() = 0;
  [[nodiscard]] virtual State OnServerOpened() = 0;
  [[nodiscard]] virtual State OnServerFailed(const Failure& failure) = 0;
  // The timer() has expired.
  [[nodiscard]] virtual State OnTimeout() = 0;
  // Returns what the access log shows, or nothing until there is a route. It points into the flow.
  [[nodiscard]] virtual std::optional<telemetry::ConnectionInfo> Info() const = 0;
  // Tells the client of a refusal in the client's own protocol.
  virtual void TellClient(const Failure& failure) = 0;

  // Ends the flow if `next` is final.
  void Enter(State next);
  // Each does the work of the transition to the state that it returns.
  [[nodiscard]] State AwaitServer(io::Handle<io::Channel> server);
  [[nodiscard]] State Refuse(const Failure& failure);
  [[nodiscard]] State Establish(const telemetry::ConnectionInfo& info, ConnectionPath path);
  void DropServer() { server_.reset(); }

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const Ends& ends() const { return ends_; }
  [[nodiscard]] io::Channel& client() const { return *client_; }
  // It exists only in kDialling.
  [[nodiscard]] io::Channel& server() const { return *server_; }
  [[nodiscard]] io::Timer& timer() { return timer_; }
  [[nodiscard]] Waiter& waiter() { return waiter_; }

 private:
  // Neither channel is read, so only its opening and its failure matter.
  class Watcher final : public io::Channel::Listener {
   public:
    Watcher(Setup& setup, bool of_server) : setup_(setup), of_server_(of_server) {}
    ~Watcher() override = default;

    void OnOpened() override { setup_.Enter(setup_.OnServerOpened()); }
    void OnData(MutableBytes /*data*/) override {}
    void OnEnd() override {}
    void OnWritable() override {}
    // What a client sent before its reset is still owed to the server.
    [[nodiscard]] bool OnReset() override { return !of_server_; }
    void OnFailed(const Failure& failure) override {
      setup_.Enter(of_server_ ? setup_.OnServerFailed(failure) : setup_.Abandon(failure));
    }

   private:
    Setup& setup_;
    bool of_server_;
  };

  [[nodiscard]] State Abandon(const Failure& failure);
  void Report(telemetry::Flag flag, std::string_view error, log::Level level) const;

  Ends ends_;
  State state_ = State::kNew;
  Instant started_;
  io::Timer timer_;
  io::Timer client_watch_timer_;
  Waiter waiter_;
  Watcher client_watcher_{*this, false};
  Watcher server_watcher_{*this, true};
  io::Handle<io::Channel> client_;
  io::Handle<io::Channel> server_;
};

}  // namespace culvert::proxy
