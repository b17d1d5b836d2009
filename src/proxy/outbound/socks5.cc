#include "proxy/outbound/socks5.h"

#include <memory>
#include <utility>

#include "proxy/outbound/outbound.h"
#include "proxy/outbound/socks5_protocol.h"

namespace culvert::proxy {
namespace {

Socks5Code CodeFor(Reason reason) {
  if (reason == Reason::kPeerDenied) return Socks5Code::kNotAllowed;
  if (reason == Reason::kRefused) return Socks5Code::kConnectionRefused;
  return reason == Reason::kNoRoute || IsUnreachable(reason) ? Socks5Code::kHostUnreachable
                                                             : Socks5Code::kGeneralFailure;
}

// The reply waits for the dial, so it tells the truth.
class Socks5Protocol final : public ClientProtocol {
  void Accept(io::Channel& client) const override {
    client.Write(Socks5Reply(Socks5Code::kSucceeded));
  }
  void Refuse(io::Channel& client, const Failure& failure,
              const Options& /*options*/) const override {
    client.Write(Socks5Reply(CodeFor(failure.reason)));
    client.Finish();
  }
};

const Socks5Protocol kSocks5Protocol;

// Reads the client's request, and then gives its socket to an Outbound.
class Socks5Client final : public Flow, io::Channel::Listener {
 public:
  Socks5Client(ServedPod& pod, io::Handle<io::Socket> socket, const SocketAddress& peer)
      : Flow(pod, peer.ip, Direction::kOutbound, kSetupCost),
        socket_(std::move(socket)),
        peer_(peer),
        timer_(context().loop, [this] { OnTimeout(); }) {
    socket_->Listen(*this);
    socket_->Pace(handshake_.wanted(), 0);
    timer_.Start(context().options.connect_timeout);
  }

 private:
  [[nodiscard]] io::Movable* movable() override { return nullptr; }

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

  void OnEnd() override { GiveUp("the client left during the handshake"); }
  void OnWritable() override {}
  void OnFailed(const Failure& failure) override { GiveUp(failure.message); }

  void OnTimeout() {
    if (!rejected_) pod().account().Reached("handshake_time");
    GiveUp("the handshake took too long");
  }

  void GiveUp(std::string_view cause) {
    if (!rejected_) Log(Reason::kBadRequest, cause);
    socket_->Finish();
    End();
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
    pod().Add<Outbound>(kSocks5Protocol, std::move(socket_), peer_, target).Start();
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
    const Failure failure = Failure::Local(reason, fmt::format("socks5: {}", cause));
    CountRefusal({Direction::kOutbound, peer_, {}}, failure);
    telemetry::LogConnectionFailed(Direction::kOutbound, peer_, {}, failure.message);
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
  io::Handle<io::Socket> client = pod.sockets().Adopt(std::move(socket));
  client->MarkPodLocal();
  if (!pod.Admit(kSetupCost, Direction::kOutbound, peer)) return;
  pod.Add<Socks5Client>(std::move(client), peer);
}

}  // namespace culvert::proxy
