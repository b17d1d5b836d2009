// A pool and the servers of its tunnels, in a simulated world.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "hbone/pool.h"
#include "tests/support/sim_world.h"
#include "tests/support/test_pki.h"

namespace culvert::test {

struct TunnelPki {
  static const TunnelPki& Get() {
    static const TunnelPki kPki;
    return kPki;
  }

  Authority root = Authority::Root();
  hbone::Pool::Credentials client = root.MakeCredentials(Id("client"));
  hbone::Pool::Credentials server = root.MakeCredentials(Id("server"));
};

class Tunnels final : public hbone::Pool::Observer {
 public:
  struct Server final : hbone::Tunnel::Owner {
    Server(Tunnels& owner, io::Handle<io::Channel> transport) : tunnels(owner) {
      tunnel.emplace(owner.server_context, *this, std::move(transport), owner.server_credentials,
                     tls::ServerRole{});
    }
    hbone::Account& account() override { return *tunnels.server_account; }
    void OnRequest(io::Handle<hbone::Stream> stream) override {
      tunnels.on_request(std::move(stream));
    }
    void OnRetiring(hbone::Retirement cause) override {
      tunnels.server_retirements.push_back(cause);
    }
    void OnExport(proxy::ConnectionGroup& /*group*/, io::ChannelState /*transport*/,
                  hbone::TunnelState /*state*/) override {}
    void OnClosed(const std::optional<Failure>& error) override {
      failure = error;
      tunnel.reset();
    }

    Tunnels& tunnels;
    std::optional<hbone::Tunnel> tunnel;
    std::optional<Failure> failure;
  };

  explicit Tunnels(World& in) : world(in) { pool.emplace(client_context, *this); }
  ~Tunnels() override { pool.reset(); }

  // Opens a stream as the proxy does: on a pooled tunnel, or else on a new one.
  io::Handle<hbone::Stream> Open(hbone::Request request = {.authority = "10.0.0.2:80"}) {
    if (io::Handle<hbone::Stream> stream = pool->TryOpen(key, request)) return stream;
    const auto [near, far] = world.engine.MakeConnection();
    world.engine.EndOf(near).round_trip = world.engine.EndOf(far).round_trip = round_trip;
    wires.push_back(near);
    servers.emplace_back(*this, world.Adopt(far));
    return pool->Dial(key, std::move(request), world.Dial(near), client_credentials);
  }

  hbone::Account& account() override { return *client_account; }
  void OnTunnelDialled() override { ++open_tunnels; }
  void OnTunnelRetiring(const SocketAddress& /*peer*/, const hbone::Tunnel& /*tunnel*/,
                        hbone::Retirement cause) override {
    client_retirements.push_back(cause);
  }
  void OnTunnelExport(proxy::ConnectionGroup& /*group*/, const hbone::PoolKey& /*key*/,
                      io::ChannelState /*transport*/, hbone::TunnelState /*state*/) override {}
  void OnTunnelGone(const SocketAddress& /*peer*/, const std::optional<Failure>& /*why*/) override {
    --open_tunnels;
  }

  World& world;
  hbone::Context client_context{world.loop, {}};
  hbone::Context server_context{world.loop, {}};
  hbone::PoolKey key{.source_identity = Id("client"), .accepted_identities = {Id("server")}};
  std::function<void(io::Handle<hbone::Stream>)> on_request;
  // The next tunnel gets these accounts and credentials, and reports this delay.
  Duration round_trip{};
  hbone::Account* client_account = &hbone::Account::None();
  hbone::Account* server_account = &hbone::Account::None();
  hbone::Pool::Credentials client_credentials = TunnelPki::Get().client;
  hbone::Pool::Credentials server_credentials = TunnelPki::Get().server;
  std::vector<hbone::Retirement> client_retirements;
  std::vector<hbone::Retirement> server_retirements;
  std::vector<int> wires;  // The client's end of each tunnel's connection.
  int open_tunnels = 0;
  std::list<Server> servers;
  std::optional<hbone::Pool> pool;
};

}  // namespace culvert::test
