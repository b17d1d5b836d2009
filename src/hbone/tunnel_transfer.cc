// The parts of Tunnel that move it to another process.

#include <algorithm>
#include <string>
#include <utility>

#include "hbone/replay.h"
#include "hbone/tunnel.h"

namespace culvert::hbone {

std::vector<io::Movable::CarriedStream> Tunnel::CarriedStreams() const {
  std::vector<CarriedStream> carried;
  for (const Stream& stream : session_.streams()) carried.push_back({&stream, stream.id()});
  return carried;
}

io::Movable::Load Tunnel::MeasureLoad() const {
  Load load{.queued_bytes = session_.queued()};
  for (const Stream& stream : session_.streams()) load.spent_window_bytes += stream.spent_window();
  return load;
}

io::Movable::Readiness Tunnel::CheckReadiness() const {
  if (state_ == State::kOpen && !tls_.CanExport()) return Readiness::kNever;  // It is TLS 1.2.
  if (!Negotiated()) return Readiness::kNotNow;
  // A request of ours needs the peer's answer, which a frozen transport would not read. The peer's
  // own request needs only the application's.
  const auto established = [](const Stream& stream) { return stream.movable_reader() != nullptr; };
  return session_.is_server() || std::ranges::all_of(session_.streams(), established)
             ? Readiness::kReady
             : Readiness::kNotNow;
}

bool Tunnel::Quiesced() const {
  return state_ == State::kOpen && !Task::is_linked() && tls_.CanExport() && session_.Quiesced();
}

void Tunnel::Export(proxy::ConnectionGroup& group, std::array<io::ChannelState, 2> exported) {
  changed_ = false;
  owner_->OnExport(group, std::move(exported[0]),
                   {.tls = tls_.Export(), .http2 = session_.Export(), .idle = idle_time()});
}

void Tunnel::Depart() {
  session_.FailStreams(Failure::Local(Reason::kUnreachable, "the tunnel has moved"),
                       /*replayable=*/false);
  state_ = State::kClosed;
  timer_.Cancel();
  Schedule();
}

Result<std::vector<io::Handle<Stream>>> Tunnel::Import(const TunnelState& state) {
  if (const auto imported = tls_.Import(state.tls); !imported) {
    return culvert::Fail("cannot rebuild TLS: {}", imported.error().message);
  }
  peer_identity_ = std::make_shared<const SpiffeId>(tls_.peer_identity());
  last_opened_ = context_.loop.now() - state.idle;
  settings_differ_ =
      InitialWindowOf(state.http2.our_settings) != ReceiveWindow::InitialSize(context_.settings);
  unparsed_ = state.http2.unparsed;
  return session_.Import(state.http2);
}

void Tunnel::Resume(Owner& owner) {
  owner_ = &owner;
  state_ = State::kOpen;
  ready_ = true;
  last_heard_ = context_.loop.now();
  timer_.Start(context_.settings.ping_interval);
  transport_->Pace(io::Channel::kAnyAmount, 0);
  session_.Start();
  if (session_.retiring()) retirement_timer_.Start(kCloseTimeout);
  // New streams belong on a tunnel with our own settings.
  if (settings_differ_) Retire();
  CheckRevocation();
  PlanRetirement();
  RecheckTrust();
  std::string unparsed;
  unparsed.swap(unparsed_);
  if (state_ == State::kOpen) session_.Receive(AsBytes(unparsed));
}

}  // namespace culvert::hbone
