#include "proxy/connection/setup.h"

#include <array>
#include <chrono>
#include <utility>

#include "proxy/connection/connection.h"
#include "proxy/pod/served_pod.h"

namespace culvert::proxy {
namespace {

// Watching a socket for a reset costs a request to the kernel, and most set-ups are over by then.
constexpr Duration kClientWatchDelay = std::chrono::milliseconds(20);

constexpr auto kStateNames = std::to_array<std::string_view>(
    {"new", "awaiting the pod's record", "awaiting a resource", "awaiting the pod's certificate",
     "awaiting a policy", "resolving", "dialling", "established", "refused", "abandoned"});
static_assert(kStateNames.size() == std::to_underlying(Setup::State::kAbandoned) + 1);

telemetry::Flag ResponseFlag(Reason reason) {
  using telemetry::Flag;
  switch (reason) {
    case Reason::kNoCertificate:
      return Flag::kIdentityError;
    case Reason::kUnanswered:
      return Flag::kNetworkPolicy;
    case Reason::kProtocol:
      return Flag::kH2HandshakeFailure;
    default:
      return IsPolicyDenial(reason) ? Flag::kDeny : Flag::kConnect;
  }
}

}  // namespace

Setup::Setup(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client, bool holds_socket)
    : Flow(pod, ends.source.ip, holds_socket ? std::optional(ends.direction) : std::nullopt,
           holds_socket ? kSetupCost : kStreamSetupCost),
      ends_(ends),
      started_(context().loop.now()),
      timer_(context().loop, [this] { Enter(OnTimeout()); }),
      client_watch_timer_(context().loop, [this] { client_->Pace(/*room=*/0, /*backlog=*/0); }),
      waiter_(context().loop, [this] { Enter(Route()); }),
      client_(std::move(client)) {
  client_->Listen(client_watcher_);
  if (holds_socket) client_watch_timer_.Start(kClientWatchDelay);
}

void Setup::Enter(State next) {
  if (std::exchange(state_, next) != next) {
    log::At(log::Level::kTrace, log::kProxy, "set-up from {} to {}: {}", ends_.source,
            ends_.destination, kStateNames.at(std::to_underlying(next)));
  }
  if (next >= State::kEstablished) End();
}

Setup::State Setup::AwaitServer(io::Handle<io::Channel> server) {
  server_ = std::move(server);
  server_->Listen(server_watcher_);
  return State::kDialling;
}

Setup::State Setup::Refuse(const Failure& failure) {
  CountRefusal(ends_, failure);
  Report(ResponseFlag(failure.reason), failure.message, log::Level::kError);
  TellClient(failure);
  return State::kRefused;
}

Setup::State Setup::Establish(const telemetry::ConnectionInfo& info, ConnectionPath path) {
  context().metrics.Connected(ends_.direction, context().loop.now() - started_);
  pod()
      .Add<Connection>(accepted(), info, started_, std::move(path), std::move(client_),
                       std::move(server_))
      .SetAffinity(TakeAffinity());
  return State::kEstablished;
}

Setup::State Setup::Abandon(const Failure& failure) {
  OnCut("the client left before it was connected: " + failure.message, log::Level::kInfo);
  return State::kAbandoned;
}

void Setup::OnCut(std::string_view cause, log::Level level) {
  Report(telemetry::Flag::kNone, cause, level);
}

void Setup::Report(telemetry::Flag flag, std::string_view error, log::Level level) const {
  const std::optional<telemetry::ConnectionInfo> info = Info();
  if (!info) {
    return telemetry::LogConnectionFailed(ends_.direction, ends_.source, ends_.destination, error);
  }
  telemetry::ConnectionRecord(context().recorder, *info, started_)
      .Close(flag, error, level, context().loop.now());
}

}  // namespace culvert::proxy
