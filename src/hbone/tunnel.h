// HTTP/2 in mutual TLS, over a socket or over another tunnel's stream.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "hbone/context.h"
#include "hbone/rate_limit.h"
#include "hbone/session.h"
#include "hbone/stream.h"
#include "io/channel.h"
#include "io/loop.h"
#include "io/movable.h"
#include "tls/handshake/credentials.h"
#include "tls/session.h"

namespace culvert::hbone {

// This says which certificate or root made a tunnel retire.
enum class Retirement : std::uint8_t { kPeerExpiry, kOwnExpiry, kRootRemoved };

// Destroying a tunnel resets it, and fails its streams.
class Tunnel final : public io::Channel::Listener,
                     public io::Movable,
                     tls::Output,
                     Session::Host,
                     io::Task,
                     Pinned {
 public:
  class Owner {
   public:
    // The account must outlive the tunnel, whose constructor asks for it.
    [[nodiscard]] virtual Account& account() { return Account::None(); }
    // The handshake is done, and the peer's preface has come. The owner must not destroy the tunnel
    // here.
    virtual void OnReady() {}
    // Only a server gets requests. The owner must not destroy the tunnel here.
    virtual void OnRequest(io::Handle<Stream> /*stream*/) {}
    // This comes at most once, and not for a tunnel that is retiring anyway. The owner must not
    // change the tunnel here.
    virtual void OnRetiring(Retirement /*cause*/) {}
    // Adds the tunnel to `group`, together with what only the owner knows of it.
    virtual void OnExport(proxy::ConnectionGroup& group, io::ChannelState transport,
                          TunnelState state) = 0;
    // This is the last call, in which the owner destroys the tunnel.
    virtual void OnClosed(const std::optional<Failure>& failure) = 0;

   protected:
    Owner() = default;
    virtual ~Owner() = default;
  };

  // Makes a client, on a transport that is still being dialled.
  Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport,
         std::shared_ptr<const tls::Credentials> credentials, tls::ClientRole role);
  // Makes a server, on a connection that was accepted.
  Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport,
         std::shared_ptr<const tls::Credentials> credentials, tls::ServerRole role);
  // Makes an empty tunnel for Import().
  Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport, bool server);
  ~Tunnel() override = default;

  // Opens a stream on a client whose session has room. The request waits for the tunnel to be set
  // up.
  [[nodiscard]] io::Handle<Stream> Open(Request request) {
    last_opened_ = context_.loop.now();
    return session_.Open(std::move(request));
  }
  // Takes no new streams, and closes after the last.
  void Retire();
  // Fails the tunnel if the context's list now revokes the peer.
  void CheckRevocation();
  // Sets the roots that are in force from now on. If the peer has no path to them, the tunnel takes
  // no new stream from this call on. Its open streams finish.
  void SetRoots(tls::RootsPtr roots);
  // Announces roots that will soon be in force. If the peer has no path to them, the tunnel retires
  // gracefully.
  void ExpectRoots(tls::RootsPtr roots);
  // An imported tunnel has no roots until SetRoots(), and till then its owner must start no stream.
  [[nodiscard]] bool has_roots() const { return roots_ != nullptr; }
  // Tells whether the peer is still trusted. It reads the clock, so that no jump of it goes
  // unnoticed.
  [[nodiscard]] bool CheckTrust();
  // Fails the streams and resets the transport, without waiting for what is queued.
  void Abort(Failure failure);

  // Tells whether both handshakes are done. Only then can it move.
  [[nodiscard]] bool Negotiated() const { return state_ == State::kOpen && session_.Negotiated(); }
  [[nodiscard]] std::array<io::Channel*, 2> channels() const override {
    return {transport_.get(), nullptr};
  }
  [[nodiscard]] std::vector<CarriedStream> CarriedStreams() const override;
  [[nodiscard]] bool IsRoot() const override { return !nested(); }
  [[nodiscard]] Load MeasureLoad() const override;
  [[nodiscard]] Readiness CheckReadiness() const override;
  [[nodiscard]] bool Quiesced() const override;
  void Export(proxy::ConnectionGroup& group, std::array<io::ChannelState, 2> exported) override;
  [[nodiscard]] bool ChangedSinceExport() const override { return changed_; }
  // Closes without encrypting anything more, so the peer notices nothing.
  void Depart() override;
  void StayBehind() override { Retire(); }
  // Imports a tunnel's state, and returns its streams in order. Nothing is encrypted, parsed or
  // reported until Resume(), which gives the tunnel its real owner. Both owners have the same
  // account.
  [[nodiscard]] Result<std::vector<io::Handle<Stream>>> Import(const TunnelState& state);
  void Resume(Owner& owner);

  // Tells whether it runs inside another tunnel's stream, as in double HBONE.
  [[nodiscard]] bool nested() const {
    return transport_->carrier() != io::Channel::Carrier::kKernel;
  }
  [[nodiscard]] Duration idle_time() const { return context_.loop.now() - last_opened_; }
  [[nodiscard]] Session& session() { return session_; }
  [[nodiscard]] const Session& session() const { return session_; }
  // Returns null until the handshake is done.
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return peer_identity_;
  }

 private:
  // A peer has this long to acknowledge our retirement, or to answer our close with its own.
  static constexpr Duration kCloseTimeout = std::chrono::seconds(1);

  enum class State : std::uint8_t { kDialling, kHandshaking, kImported, kOpen, kClosing, kClosed };
  enum class Trust : std::uint8_t { kHolds, kRootLeaving, kEnded };

  template <typename... TlsArguments>
  Tunnel(State state, Context& context, Owner& owner, io::Handle<io::Channel> transport,
         bool server, tls::RootsPtr roots, TlsArguments&&... tls_arguments);

  // The transport calls these.
  void OnOpened() override;
  void OnData(MutableBytes data) override;
  void OnEnd() override;
  void OnWritable() override { Schedule(); }
  void OnFailed(const Failure& failure) override;
  [[nodiscard]] Movable* movable() override { return this; }

  // TLS calls these.
  MutableBytes Reserve(std::size_t min_bytes) override { return transport_->Reserve(min_bytes); }
  void Commit(std::size_t bytes) override;

  // The session calls these.
  void Send(Bytes head, Bytes payload) override;
  [[nodiscard]] std::size_t TransportBacklog() const override { return transport_->Backlog(); }
  [[nodiscard]] std::size_t TransportFootprint() const override { return transport_->Footprint(); }
  // Asking for room like any other writer is what keeps nested tunnels fair to each other.
  [[nodiscard]] bool TransportCongested() const override { return transport_->Room() == 0; }
  [[nodiscard]] io::PathDelay MeasureDelay() const override { return transport_->MeasureDelay(); }
  void Schedule() override { context_.loop.Defer(*this); }
  void OnRequest(io::Handle<Stream> stream) override;
  [[nodiscard]] Failure DescribeTimeout() const override;

  void RunTask() override;
  void Advance();
  void Decrypt(MutableBytes data);
  void OnHandshakeDone();
  [[nodiscard]] bool AdmitKeyUpdates(unsigned count);
  void OnPeerClosed();
  void OnTimer();
  void CheckLiveness();
  void Linger();
  // Blames the peer. The peer of a nested tunnel lies beyond the gateway that was dialled.
  [[nodiscard]] Failure PeerFailure(Reason reason, std::string message) const;
  void FailTls(Reason reason, std::string_view cause);
  void FailTls(const Failure& failure) { FailTls(failure.reason, failure.message); }
  void FailForSession(const Failure& failure);
  void Fail(Failure failure);
  void Close();
  [[nodiscard]] Duration LingerTime() const;

  // Returns the wall clock, but never less than what it read when the tunnel began plus the time
  // since.
  [[nodiscard]] WallTime TrustClock() const;
  // Tells whether the peer's present certificate path ends at one of `roots`.
  [[nodiscard]] bool EndsAmong(const tls::Roots& roots) const;
  // Returns the first expiry on the peer's path and, for a client, of its own certificate.
  [[nodiscard]] WallTime FirstExpiry() const;
  void PlanRetirement();
  [[nodiscard]] Result<> ConfirmPeer();
  // Moves the peer to a path that leads to `roots` and is valid at `when`.
  [[nodiscard]] Result<> FindPath(const tls::Roots& roots, WallTime when);
  void RecheckTrust();
  void RetireFor(Retirement cause);
  void EndTrust(Retirement cause);

  Context& context_;
  Owner* owner_;
  io::Handle<io::Channel> transport_;
  tls::Session tls_;
  Session session_;
  std::shared_ptr<const SpiffeId> peer_identity_;
  std::optional<Failure> failure_;
  std::string unparsed_;  // Held from Import() to Resume().
  io::Timer timer_;  // The deadline for set-up, then liveness, then the wait for the peer's end.
  io::Timer retirement_timer_;
  io::Timer trust_timer_;
  tls::RootsPtr roots_;
  tls::RootsPtr next_roots_;  // Held from ExpectRoots() until RecheckTrust().
  WallTime wall_origin_;      // What the wall clock would have read when the loop's read zero.
  WallTime recheck_at_ = WallTime::max();  // When to retire, and then when trust ends.
  TokenBucket key_updates_;
  Instant last_heard_;
  Instant last_opened_;
  std::size_t last_undelivered_ = 0;
  // This counts what has followed the last DATA frame, our FIN included. Losing it harms no
  // connection.
  std::size_t trailing_bytes_ = 1;
  State state_;
  Trust trust_ = Trust::kHolds;
  bool ready_ = false;  // The peer's first SETTINGS has arrived.
  bool data_unflushed_ = false;
  bool pinged_ = false;
  bool transport_ended_ = false;
  bool changed_ = false;
  bool settings_differ_ = false;  // It was imported, with another initial window than ours.
};

}  // namespace culvert::hbone
