#include "proxy/outbound/socks5.h"

#include <cerrno>
#include <memory>
#include <utility>

#include "proxy/outbound/outbound.h"
#include "proxy/outbound/socks5_protocol.h"

namespace culvert::proxy {
namespace {

// The reply waits for the dial, so it tells the truth.
class Socks5Outbound final : public Outbound {
 public:
  using Outbound::Outbound;

 private:
  ~Socks5Outbound() override = default;

  void GreetClient() override { client().Write(Socks5Reply(Socks5Code::kSucceeded)); }

  void TellClient(Reason reason, const Error& error) override {
    Socks5Code code = Socks5Code::kGeneralFailure;
    if (reason == Reason::kPeerDenied) code = Socks5Code::kNotAllowed;
    if (reason == Reason::kNoRoute || reason == Reason::kUnreachable) {
      code = error.code == ECONNREFUSED ? Socks5Code::kConnectionRefused
                                        : Socks5Code::kHostUnreachable;
    }
    client().Write(Socks5Reply(code));
    client().Finish();
  }
};

class Socks5Client final : public Flow, io::Channel::Listener {
 public:
  Socks5Client(ServedPod& pod, io::Handle<io::Socket> socket, const SocketAddress& peer)
      : Flow(pod, Direction::kOutbound, kSetupCost),
        socket_(std::move(socket)),
        peer_(peer),
        timer_(context().loop, [this] { OnTimeout(); }) {
    socket_->Listen(*this);
    socket_->Pace(handshake_.wanted(), 0);
    timer_.Start(context().options.connect_timeout);
  }

 private:
  ~Socks5Client() override = default;

  void OnData(MutableBytes data) override {
    if (rejected_) return socket_->Pace(io::Channel::kAnyAmount, 0);
    const Socks5Handshake::Step step = handshake_.Feed(data);
    socket_->Write(step.reply);
    if (!step.outcome) return socket_->Pace(handshake_.wanted(), 0);
    if (!*step.outcome) return Reject(Reason::kBadRequest, step.outcome->error().message);
    const auto& [host, port] = **step.outcome;
    if (const auto* ip = std::get_if<IpAddress>(&host)) return Connect({*ip, port});
    Resolve(std::get<std::string>(host), port);
  }

  void OnEnd() override { OnFailed({"the client left during the handshake"}); }
  void OnWritable() override {}

  void OnFailed(const Error& error) override {
    if (!rejected_) Log(Reason::kBadRequest, error.message);
    socket_->Finish();
    End();
  }

  void OnTimeout() {
    if (!rejected_) pod().account().Reached("handshake_time");
    OnFailed({"the handshake took too long"});
  }

  void Resolve(const std::string& name, std::uint16_t port) {
    if (!pod().dns()) {
      socket_->Write(Socks5Reply(Socks5Code::kAddressTypeNotSupported));
      return Reject(Reason::kBadRequest, "a name needs the DNS proxy");
    }
    timer_.Cancel();  // The lookup has a deadline of its own.
    lookup_ = pod().dns()->Resolve(name, peer_.ip.family(), [this, name, port](const auto& found) {
      if (found) return Connect({found->front(), port});
      socket_->Write(Socks5Reply(Socks5Code::kHostUnreachable));
      Reject(Reason::kNoRoute, fmt::format("cannot resolve {}: {}", name, found.error().message));
    });
  }

  void Connect(const SocketAddress& target) {
    (new Socks5Outbound(pod(), std::move(socket_), peer_, target))->Begin();
    End();
  }

  // Closing with input unread would be a reset, which could cost the client the reply.
  void Reject(Reason reason, std::string_view error) {
    Log(reason, error);
    rejected_ = true;
    socket_->Finish();
    socket_->Pace(io::Channel::kAnyAmount, 0);
    timer_.Start(context().options.connect_timeout);
  }

  void Log(Reason reason, std::string_view cause) const {
    const std::string error = fmt::format("socks5: {}", cause);
    context().metrics.Refused(reason, Direction::kOutbound, peer_, {}, error,
                              context().loop.WallNow());
    telemetry::LogConnectionFailed(Direction::kOutbound, peer_, {}, error);
  }

  io::Handle<io::Socket> socket_;
  SocketAddress peer_;
  Socks5Handshake handshake_;
  io::Timer timer_;
  std::unique_ptr<dns::Lookup> lookup_;
  bool rejected_ = false;
};

}  // namespace

void AcceptSocks5(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  io::Handle<io::Socket> client = io::Socket::Adopt(pod.context().loop, std::move(socket));
  client->MarkPodLocal();
  if (!pod.Admit(kSetupCost, Direction::kOutbound, peer)) return;
  new Socks5Client(pod, std::move(client), peer);
}

}  // namespace culvert::proxy
