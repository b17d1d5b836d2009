#include "proxy/connection/setup.h"

#include <cerrno>
#include <utility>

namespace culvert::proxy {
namespace {

telemetry::Flag FlagOf(Reason reason, const Error& error) {
  using telemetry::Flag;
  switch (reason) {
    case Reason::kPolicyDeny:
    case Reason::kPolicyNoAllow:
    case Reason::kPlaintextToStrict:
    case Reason::kPolicyMissing:
      return Flag::kDeny;
    case Reason::kNoCertificate:
      return Flag::kIdentityError;
    default:
      if (error.code == ETIMEDOUT) return Flag::kNetworkPolicy;
      return error.code == EPROTO ? Flag::kH2HandshakeFailure : Flag::kConnect;
  }
}

}  // namespace

Setup::Setup(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client, bool holds_socket)
    : Arrival(pod, ends, holds_socket),
      started_(context().loop.now()),
      timer_(context().loop, [this] { OnTimeout(); }),
      client_(std::move(client)) {
  client_->Listen(client_watcher_);
}

void Setup::Watcher::OnFailed(const Error& error) {
  if (of_server_) return setup_.OnServerFailed(error);
  setup_.OnCut(fmt::format("the client left before it was connected: {}", error.message),
               log::Level::kInfo);
  setup_.End();
}

void Setup::OnCut(std::string_view cause, log::Level level) {
  Report(telemetry::Flag::kNone, cause, level);
}

void Setup::TellClient(Reason /*reason*/, const Error& /*error*/) {
  if (!context().options.reset_propagation) client_->Finish();
}

void Setup::Dialling(io::Handle<io::Channel> server) {
  server_ = std::move(server);
  if (server_) server_->Listen(server_watcher_);
}

void Setup::Refuse(Reason reason, const Error& error) {
  CountRefusal(reason, error.message);
  Report(FlagOf(reason, error), error.message, log::Level::kError);
  TellClient(reason, error);
  End();
}

void Setup::Establish(const telemetry::ConnectionInfo& info, Connection::Path path) {
  context().metrics.Connected(ends().direction, context().loop.now() - started_);
  new Connection(pod(), accepted(), info, started_, std::move(path), std::move(client_),
                 std::move(server_));
  End();
}

void Setup::Report(telemetry::Flag flag, std::string_view error, log::Level level) const {
  const std::optional<telemetry::ConnectionInfo> info = Info();
  if (!info) return LogUnrouted(error);
  telemetry::ConnectionRecord(context().recorder, *info, started_)
      .Close(flag, error, level, context().loop.now());
}

}  // namespace culvert::proxy
