#include "hbone/tunnel.h"

#include <chrono>
#include <utility>

#include "tls/x509/revocation.h"

namespace culvert::hbone {

template <typename... TlsArguments>
Tunnel::Tunnel(State state, Context& context, Owner& owner, io::Handle<io::Channel> transport,
               bool server, tls::RootsPtr roots, TlsArguments&&... tls_arguments)
    : context_(context),
      owner_(&owner),
      transport_(std::move(transport)),
      tls_(std::forward<TlsArguments>(tls_arguments)..., *this),
      session_(context, *this, server, owner.account(),
               state == State::kImported ? Session::Origin::kImport : Session::Origin::kNew),
      timer_(context.loop, [this] { OnTimer(); }),
      retirement_timer_(context.loop, [this] { session_.StopListening(); }),
      trust_timer_(context.loop, [this] { RecheckTrust(); }),
      roots_(std::move(roots)),
      wall_origin_(context.loop.WallNow() - context.loop.now().time_since_epoch()),
      last_opened_(context.loop.now()),
      state_(state) {
  transport_->Listen(*this);
  if (state != State::kImported) timer_.Start(context.settings.setup_timeout);
}

Tunnel::Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport,
               std::shared_ptr<const tls::Credentials> credentials, tls::ClientRole role)
    : Tunnel(State::kDialling, context, owner, std::move(transport), /*server=*/false,
             credentials->anchors(), std::move(credentials), std::move(role),
             context.loop.WallNow()) {}

Tunnel::Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport,
               std::shared_ptr<const tls::Credentials> credentials, tls::ServerRole role)
    : Tunnel(State::kDialling, context, owner, std::move(transport), /*server=*/true,
             credentials->anchors(), std::move(credentials), std::move(role),
             context.loop.WallNow()) {
  OnOpened();
}

Tunnel::Tunnel(Context& context, Owner& owner, io::Handle<io::Channel> transport, bool server)
    : Tunnel(State::kImported, context, owner, std::move(transport), server, /*roots=*/nullptr) {}

void Tunnel::Retire() {
  if (session_.retiring()) return;
  session_.Retire();
  if (state_ == State::kOpen) retirement_timer_.Start(kCloseTimeout);
}

void Tunnel::CheckRevocation() {
  if (state_ != State::kOpen || !context_.revocations) return;
  if (const Result<> clear = context_.revocations->Check(tls_.peer_chain()); !clear) {
    Fail(PeerFailure(Reason::kRevoked, "peer certificate revoked: " + clear.error().message));
  }
}

void Tunnel::Abort(Failure failure) {
  Fail(std::move(failure));
  state_ = State::kClosed;
  Schedule();
}

void Tunnel::OnOpened() {
  if (state_ != State::kDialling) return;
  state_ = State::kHandshaking;
  if (const auto started = tls_.Start(); !started) return FailTls(started.error());
  transport_->Pace(io::Channel::kAnyAmount, 0);
}

// Everything is always read: each stream's window bounds what its peer can make us hold.
void Tunnel::OnData(MutableBytes data) {
  last_heard_ = context_.loop.now();
  if (state_ == State::kHandshaking) tls_.SetTime(TrustClock());
  Decrypt(data);
  transport_->Pace(io::Channel::kAnyAmount, 0);
  Schedule();
  if (state_ != State::kOpen) return;
  const bool became_ready = !ready_ && session_.peer_stream_limit().has_value();
  if (became_ready) owner_->OnReady();
  if (became_ready || pinged_) {
    ready_ = true;
    pinged_ = false;
    timer_.Start(context_.settings.ping_interval);
  }
}

void Tunnel::Decrypt(MutableBytes data) {
  while ((state_ == State::kHandshaking || state_ == State::kOpen) && !session_.failure()) {
    const Result<tls::Event, Failure> event = tls_.Read(data);
    if (!event) return FailTls(event.error());
    if (event->key_updates > 0 && !AdmitKeyUpdates(event->key_updates)) return;
    switch (event->kind) {
      case tls::Event::Kind::kNeedInput:
        return;
      case tls::Event::Kind::kHandshakeDone:
        OnHandshakeDone();
        break;
      case tls::Event::Kind::kPlaintext:
        session_.Receive(event->plaintext);
        break;
      case tls::Event::Kind::kClosed:
        return OnPeerClosed();
    }
  }
}

bool Tunnel::AdmitKeyUpdates(unsigned count) {
  for (; count > 0; --count) {
    if (key_updates_.Take(context_.settings.limits.key_updates, context_.loop.now())) continue;
    session_.account().OnLimit(Limit::kKeyUpdates);
    FailTls(Reason::kTls, "TLS protocol error: the peer sent too many key updates");
    return false;
  }
  return true;
}

void Tunnel::OnHandshakeDone() {
  peer_identity_ = std::make_shared<const SpiffeId>(tls_.peer_identity());
  state_ = State::kOpen;
  CheckRevocation();
  if (state_ != State::kOpen) return;
  if (context_.revocations) {
    const Result<> genuine = context_.revocations->CheckSignatures(tls_.peer_chain());
    if (!genuine) return FailTls(Reason::kTls, genuine.error().message);
  }
  if (const Result<> confirmed = ConfirmPeer(); !confirmed)
    return FailTls(Reason::kTls, confirmed.error().message);
  session_.Start();
  if (session_.retiring()) retirement_timer_.Start(kCloseTimeout);
  PlanRetirement();
  RecheckTrust();
}

// Only a request that was read in the very turn in which trust ended gets this far without it.
void Tunnel::OnRequest(io::Handle<Stream> stream) {
  last_opened_ = context_.loop.now();
  if (CheckTrust()) return owner_->OnRequest(std::move(stream));
  stream->Refuse(503, FormatProxyStatus("tls_certificate_error"));
}

void Tunnel::OnEnd() {
  transport_ended_ = true;
  OnPeerClosed();
  Schedule();
}

// HTTP/2 ends each stream by itself, so an end without close_notify can truncate nothing unnoticed.
void Tunnel::OnPeerClosed() {
  if (state_ == State::kHandshaking) {
    return FailTls(Reason::kTls, "the peer closed the connection during the TLS handshake");
  }
  if (state_ != State::kOpen) return;
  if (session_.failure()) return FailForSession(*session_.failure());
  if (session_.stream_count() == 0) return Close();
  Fail(PeerFailure(Reason::kUnreachable, "io error: the peer closed the tunnel"));
}

void Tunnel::OnFailed(const Failure& failure) {
  if (state_ == State::kDialling && nested()) {
    Fail(failure);
  } else if (state_ == State::kDialling && failure.reason == Reason::kTimeout) {
    Fail(DescribeTimeout());
  } else if (state_ == State::kDialling || failure.reason == Reason::kRevoked) {
    Fail(failure.Prefixed("io error"));
  } else {
    // A tunnel that breaks is a fault of the path, and never an application's reset.
    Fail(PeerFailure(Reason::kUnreachable, "io error: " + failure.message));
  }
  state_ = State::kClosed;
  Schedule();
}

void Tunnel::Commit(std::size_t bytes) {
  trailing_bytes_ = data_unflushed_ ? 1 : trailing_bytes_ + bytes;
  transport_->Commit(bytes);
}

void Tunnel::Send(Bytes head, Bytes payload) {
  changed_ = true;
  // Only the end of a stream and an acknowledgement of settings are a bare header.
  if (!payload.empty() || head.size() == Session::kFrameHeaderBytes) data_unflushed_ = true;
  // A full frame that begins a record is encrypted without a copy. A failure repeats in Advance().
  if (payload.size() == Session::kMaxPayloadBytes) std::ignore = tls_.Flush();
  tls_.Write(head);
  if (!payload.empty()) tls_.Write(payload);
  Schedule();
}

Failure Tunnel::DescribeTimeout() const {
  if (state_ == State::kDialling) {
    if (nested()) return transport_->DescribeTimeout();
    return Failure::OfPeer(Reason::kUnanswered,
                           "connection timed out, maybe a NetworkPolicy is blocking HBONE port "
                           "15008: deadline has elapsed");
  }
  if (ready_) {
    return Failure::Beyond(Reason::kTimeout,
                           "io error: timed out waiting for the answer to CONNECT");
  }
  return PeerFailure(
      Reason::kTimeout,
      fmt::format("io error: timed out waiting for {}",
                  state_ == State::kHandshaking ? "the TLS handshake" : "the HTTP/2 preface"));
}

void Tunnel::RunTask() {
  if (state_ == State::kOpen) Advance();
  // No request is waiting for the dial any more, and none will. Our own deadline bounds a
  // handshake.
  if (state_ == State::kDialling && session_.retiring() && session_.stream_count() == 0) Close();
  if (state_ == State::kClosing && transport_ended_ && transport_->Finished()) {
    state_ = State::kClosed;
  }
  if (state_ == State::kClosed) owner_->OnClosed(std::exchange(failure_, std::nullopt));
}

// Everything that the turn produced leaves in as few records as possible, and in one send.
void Tunnel::Advance() {
  session_.Advance();
  if (const auto flushed = tls_.Flush(); !flushed) return FailTls(flushed.error());
  data_unflushed_ = false;
  if (session_.failure()) return FailForSession(*session_.failure());
  if (session_.Over()) Close();
}

void Tunnel::OnTimer() {
  if (state_ == State::kClosing) return Linger();
  if (ready_) return CheckLiveness();
  if (state_ != State::kDialling) session_.account().OnLimit(Limit::kSetupTime);
  Abort(DescribeTimeout());
}

// Any data proves that the peer lives, so a busy tunnel never pings, and is never dropped for an
// answer that is stuck behind its own traffic.
void Tunnel::CheckLiveness() {
  const Settings& settings = context_.settings;
  const Duration silence = context_.loop.now() - last_heard_;
  if (pinged_) {
    Fail(PeerFailure(
        Reason::kUnreachable,
        fmt::format("io error: the peer has not answered a ping, and was silent for {} ms",
                    std::chrono::duration_cast<std::chrono::milliseconds>(silence).count())));
    state_ = State::kClosed;
  } else if (silence < settings.ping_interval) {
    timer_.Start(settings.ping_interval - silence);
  } else {
    session_.Ping();
    pinged_ = true;
    timer_.Start(settings.ping_timeout);
  }
}

// The last streams' bytes may still be on their way: wait for as long as they move.
void Tunnel::Linger() {
  const std::size_t undelivered = transport_->Undelivered();
  const Instant now = context_.loop.now();
  if (undelivered != std::exchange(last_undelivered_, undelivered)) last_heard_ = now;
  if (undelivered > trailing_bytes_ && !failure_ &&
      now - last_heard_ < context_.settings.ping_timeout) {
    return timer_.Start(LingerTime());
  }
  state_ = State::kClosed;
  Schedule();
}

// A gateway does not say when it has passed our last bytes on, and a reset could overtake them.
Duration Tunnel::LingerTime() const {
  return nested() && !failure_ ? context_.settings.ping_timeout : kCloseTimeout;
}

Failure Tunnel::PeerFailure(Reason reason, std::string message) const {
  return nested() ? Failure::Beyond(reason, std::move(message))
                  : Failure::OfPeer(reason, std::move(message));
}

void Tunnel::FailTls(Reason reason, std::string_view cause) {
  Fail(PeerFailure(reason, fmt::format("io error: {}", cause)));
}

void Tunnel::FailForSession(const Failure& failure) {
  Fail(PeerFailure(failure.reason, failure.message));
}

void Tunnel::Fail(Failure failure) {
  if (state_ == State::kClosing || state_ == State::kClosed) return;
  // A tunnel that had worked may merely have gone stale. No payload precedes an answer.
  session_.FailStreams(failure, /*replayable=*/ready_ && failure.reason != Reason::kRevoked);
  failure_ = std::move(failure);
  Close();
}

// Ends our side and waits for the peer's, so that an alert or a GOAWAY is not lost to a reset.
void Tunnel::Close() {
  session_.FailStreams(PeerFailure(Reason::kUnreachable, "the tunnel is closing"),
                       /*replayable=*/true);
  Schedule();
  if (std::exchange(state_, State::kClosing) == State::kDialling) {
    state_ = State::kClosed;
    return;
  }
  tls_.Close();
  transport_->Finish();
  retirement_timer_.Cancel();
  last_heard_ = context_.loop.now();
  timer_.Start(LingerTime());
}

}  // namespace culvert::hbone
