// A pool against our own server, on the simulated engine.
#include <gtest/gtest.h>

#include <list>

#include "tests/support/sim_tunnels.h"
#include "tls/x509/revocation.h"

namespace culvert::hbone {
namespace {

using namespace std::chrono_literals;
using test::App;

struct MemoryAccount final : Account {
  [[nodiscard]] std::size_t free_bytes() const override { return free; }
  [[nodiscard]] bool slowed() const override { return short_of_memory; }

  std::size_t free = SIZE_MAX;
  bool short_of_memory = false;
};

class TunnelTest : public testing::Test {
 protected:
  TunnelTest() {
    tunnels_.client_account = tunnels_.server_account = &account_;
    tunnels_.on_request = [this](io::Handle<Stream> stream) {
      last_opening_ = stream->opening();
      stream->Accept("from=server");
      servers_.emplace_back(std::move(stream));
    };
  }

  App& Open() { return clients_.emplace_back(tunnels_.Open()); }

  std::pair<App&, App&> Connect() {
    App& client = Open();
    world_.Run();
    EXPECT_TRUE(client.opened) << client.error_text();
    return {client, servers_.back()};
  }

  Tunnel& ServerTunnel() { return *tunnels_.servers.back().tunnel; }

  // Returns how much `sender` gets out once `reader` stops, and then lets the reader catch up.
  std::size_t CreditOf(App& sender, App& reader) {
    std::size_t stalled_bytes = 0;
    struct Stalled final : io::Channel::Listener {
      Stalled(io::Channel& of, std::size_t& count) : channel(of), held(count) {}
      void OnData(MutableBytes data) override { channel.Pace(0, held += data.size()); }
      void OnEnd() override {}
      void OnWritable() override {}
      void OnFailed(const Failure& failure) override { ADD_FAILURE() << failure.message; }
      io::Channel& channel;
      std::size_t& held;
    } stalled(*reader.channel, stalled_bytes);
    reader.channel->Listen(stalled);
    reader.channel->Pace(0, 0);
    sender.Write(std::string((4 * kMiB) + 1, 'x'));
    world_.Run();
    const std::size_t credit = stalled_bytes;
    reader.channel->Listen(reader);
    reader.Read();
    world_.Run();
    return credit;
  }

  // Sends `size` bytes at a time, with a pause after each.
  void Feed(App& sender, std::size_t size, int times, Duration pause) {
    for (int i = 0; i < times; ++i) {
      sender.Write(std::string(size, 'x'));
      world_.Run(pause);
    }
  }

  MemoryAccount account_;
  test::World world_;
  test::Tunnels tunnels_{world_};
  Stream::Opening last_opening_;
  std::list<App> clients_;
  std::list<App> servers_;
};

TEST_F(TunnelTest, ARequestArrivesWithItsHeadersAndTheClientsIdentity) {
  const App client(tunnels_.Open({.authority = "[::1]:80",
                                  .baggage = "a=b",
                                  .forwarded = "for=x",
                                  .forwarded_network = "east"}));
  world_.Run();
  ASSERT_TRUE(client.opened);
  const Request& request = last_opening_.request;
  EXPECT_EQ(request.method + request.authority + request.baggage + request.forwarded +
                request.forwarded_network,
            "CONNECT[::1]:80a=bfor=xeast");
  EXPECT_EQ(*last_opening_.peer, test::Id("client"));
}

TEST_F(TunnelTest, EachDirectionEndsByItself) {
  const auto [client, server] = Connect();
  client.Read();
  server.Read();
  client.Write("question");
  client.channel->Finish();
  world_.Run(1h);
  EXPECT_EQ(server.received, "question");
  EXPECT_TRUE(server.ended && !client.ended);

  const std::string answer = test::Pattern(3 * kMiB);
  server.Write(answer);
  server.channel->Finish();
  world_.Run();
  EXPECT_TRUE(client.received == answer);
  EXPECT_TRUE(client.ended && !client.failure && server.channel->Finished());
}

TEST_F(TunnelTest, AnAbortArrivesAsAResetAfterTheBytesBeforeIt) {
  const auto [client, server] = Connect();
  client.Read();
  server.Write("partial");
  server.Abort();
  world_.Run();
  EXPECT_EQ(client.received, "partial");
  EXPECT_EQ(client.reason(), Reason::kReset);
  EXPECT_FALSE(client.ended);
}

TEST_F(TunnelTest, APeerThatEndsAndLeavesIsACleanEndUntilSomethingIsWritten) {
  const auto [client, server] = Connect();
  client.Read();
  server.Write("all");
  server.channel->Finish();
  world_.Run();
  server.channel.reset();
  world_.Run();
  EXPECT_TRUE(client.ended && !client.failure);
  client.Write("more");
  world_.Run();
  EXPECT_EQ(client.reason(), Reason::kReset);
}

TEST_F(TunnelTest, ARefusalCarriesItsStatusAndLeavesTheTunnelUsable) {
  const auto accept = tunnels_.on_request;
  tunnels_.on_request = [](io::Handle<Stream> stream) { stream->Refuse(401, ""); };
  const App& refused = Open();
  world_.Run();
  EXPECT_EQ(refused.error_text(), "http status: 401 Unauthorized");
  EXPECT_EQ(ServerTunnel().session().stream_count(), 0U);
  tunnels_.on_request = accept;
  Connect();
  EXPECT_EQ(tunnels_.wires.size(), 1U);
}

TEST_F(TunnelTest, OversizedHeadersCostOnlyTheirOwnStream) {
  const auto accept = tunnels_.on_request;
  tunnels_.on_request = [this](io::Handle<Stream> stream) {
    stream->Accept(std::string(17000, 'x'));
    servers_.emplace_back(std::move(stream));
  };
  const App& refused = Open();
  world_.Run();
  EXPECT_EQ(refused.reason(), Reason::kProtocol);
  tunnels_.on_request = accept;
  Connect();
  EXPECT_EQ(tunnels_.wires.size(), 1U);
}

TEST_F(TunnelTest, StalledStreamsHoldOnlyTheirFirstWindowAndBlockNoNeighbour) {
  tunnels_.server_context.settings.connection_window = 256 * kKiB;
  for (int i = 0; i < 8; ++i) Connect().first.Write(test::Pattern(kMiB));
  world_.Run(1h);
  for (const App& client : clients_) EXPECT_EQ(client.channel->Backlog(), kMiB - (128 * kKiB));

  const auto [client, server] = Connect();
  server.Read();
  client.Write("small");
  world_.Run();
  EXPECT_EQ(server.received, "small");
}

TEST_F(TunnelTest, AWindowGrowsBesideAnyNumberOfIdleStreamsThatWereBusy) {
  for (int i = 0; i < 70; ++i) {
    const auto [client, server] = Connect();
    server.Read();
    Feed(client, 4 * kMiB, 1, 0s);
    server.received = {};
    if (i == 69) {
      EXPECT_GT(CreditOf(client, server), 3 * kMiB);
    }
  }
}

TEST_F(TunnelTest, WhatTheKernelWouldTakeForAnyReaderEarnsNoGrowth) {
  const auto [client, server] = Connect();
  server.Read();
  Feed(client, (256 * kKiB) - 1, 1, 0s);
  EXPECT_LE(CreditOf(client, server), 128 * kKiB);
}

TEST_F(TunnelTest, AWindowShrinksWhileMemoryIsShortAndGrowsBack) {
  const auto [client, server] = Connect();
  server.Read();
  for (int i = 0; i < 2; ++i) {
    Feed(client, 8 * kMiB, 1, 0s);
    EXPECT_GT(CreditOf(client, server), 3 * kMiB);
    account_.short_of_memory = true;
    Feed(client, 5 * kMiB, 1, 0s);
    EXPECT_LE(CreditOf(client, server), 128 * kKiB);
    EXPECT_EQ(client.channel->Backlog(), 0U);
    account_.short_of_memory = false;
  }
}

TEST_F(TunnelTest, NoWindowGrowsPastAnEighthOfTheFreeMemory) {
  account_.free = 4 * kMiB;
  const auto [client, server] = Connect();
  server.Read();
  Feed(client, 4 * kMiB, 1, 0s);
  const std::size_t credit = CreditOf(client, server);
  EXPECT_GE(credit, 256 * kKiB);
  EXPECT_LE(credit, 512 * kKiB);
}

TEST_F(TunnelTest, OneWindowForEachRoundTripGrowsItHoweverLongThePath) {
  tunnels_.round_trip = 600ms;
  account_.free = 32 * kMiB;  // This is too little for a head start.
  const auto [client, server] = Connect();
  server.Read();
  Feed(client, 128 * kKiB, 4, 600ms);
  EXPECT_GT(CreditOf(client, server), 128 * kKiB);
}

TEST_F(TunnelTest, ANewStreamOnALongPathStartsWithWhatThePathNeeds) {
  tunnels_.round_trip = 100ms;
  Connect();
  const auto [client, server] = Connect();
  EXPECT_EQ(CreditOf(server, client), 1600 * kKiB);
  EXPECT_EQ(CreditOf(client, server), 1600 * kKiB);

  // Those two transfers have shown that it carries more.
  const auto [next_client, next_server] = Connect();
  EXPECT_GE(CreditOf(next_server, next_client), 3200 * kKiB);
  account_.free = 64 * kMiB;
  const auto [last_client, last_server] = Connect();
  EXPECT_EQ(CreditOf(last_server, last_client), 256 * kKiB);
}

TEST_F(TunnelTest, ANewStreamOnAShortPathStartsSmallWhateverItsNeighboursDid) {
  tunnels_.round_trip = 1ms;
  const auto [client, server] = Connect();
  server.Read();
  Feed(client, 4 * kMiB, 1, 0s);
  const auto [next_client, next_server] = Connect();
  EXPECT_EQ(CreditOf(next_client, next_server), 128 * kKiB);
}

// As after a handover to a process with a smaller HTTP2_STREAM_WINDOW_SIZE.
TEST_F(TunnelTest, AStreamMayUseTheWindowThatItsTunnelAdvertised) {
  Connect().first.Abort();
  world_.Run();
  tunnels_.server_context.settings.max_stream_window = 64 * kKiB;
  const auto [client, server] = Connect();
  const std::string bytes = test::Pattern(128 * kKiB);
  client.Write(bytes);
  world_.Run();
  server.Read();
  world_.Run();
  EXPECT_TRUE(server.received == bytes) << server.error_text();
  EXPECT_EQ(tunnels_.wires.size(), 1U);
}

TEST_F(TunnelTest, AWidenedWindowTakesItsLargestSizeBeforeAnythingIsRead) {
  io::Handle<Stream> stream = tunnels_.Open();
  stream->WidenWindow();
  App client(std::move(stream));
  world_.Run();
  servers_.back().Write(test::Pattern(5 * kMiB));
  world_.Run();
  EXPECT_EQ(servers_.back().channel->Backlog(), kMiB);
}

TEST_F(TunnelTest, WidenedWindowsSlowTheTunnelWhileMemoryIsShortAndLoseNothing) {
  tunnels_.client_context.settings.connection_window = 256 * kKiB;
  account_.short_of_memory = true;
  const std::string reply = test::Pattern(kMiB);
  for (int i = 0; i < 3; ++i) {
    io::Handle<Stream> stream = tunnels_.Open();
    stream->WidenWindow();
    clients_.emplace_back(std::move(stream));
    world_.Run();
    servers_.back().Write(reply);
  }
  world_.Run(1h);
  for (const App& server : servers_) EXPECT_GE(server.channel->Backlog(), 768 * kKiB);
  for (App& client : clients_) client.Read();
  world_.Run();
  for (const App& client : clients_) EXPECT_TRUE(client.received == reply);
}

TEST_F(TunnelTest, ATrickleDoesNotGrowItsWindow) {
  const auto [client, server] = Connect();
  server.Read();
  for (int i = 0; i < 32; ++i) {
    client.Write(test::Pattern(16 * kKiB));
    world_.Run(1s);
  }
  EXPECT_EQ(server.received.size(), 512 * kKiB);
  EXPECT_LE(CreditOf(client, server), 128 * kKiB);
}

TEST_F(TunnelTest, TheWrongIdentityFailsEveryWaitingStream) {
  tunnels_.key.accepted_identities = {test::Id("other")};
  Open();
  Open();
  world_.Run(2s);
  for (const App& client : clients_) EXPECT_EQ(client.reason(), Reason::kPeerIdentity);
  EXPECT_TRUE(servers_.empty());
  EXPECT_EQ(tunnels_.open_tunnels, 0);
}

TEST_F(TunnelTest, ATimeoutSaysHowFarTheTunnelGot) {
  const App& unanswered = Open();
  world_.engine.EndOf(tunnels_.wires[0]).silent = true;
  tunnels_.key.next_hop_instance = 1;
  const App& stuck = Open();
  world_.engine.EndOf(tunnels_.wires[1] + 1).silent = true;
  world_.Run(10s);
  EXPECT_EQ(unanswered.reason(), Reason::kUnanswered);
  EXPECT_EQ(stuck.error_text(), "io error: timed out waiting for the TLS handshake");
}

TEST_F(TunnelTest, ASilentPeerIsFoundByPingAndUnansweredRequestsMayBeReplayed) {
  const App& established = Connect().first;
  world_.engine.EndOf(tunnels_.wires[0]).silent = true;
  const App& unanswered = Open();
  world_.Run(29s);
  EXPECT_FALSE(established.failure);
  world_.Run(1s);
  EXPECT_EQ(established.reason(), Reason::kUnreachable);
  EXPECT_FALSE(established.may_replay());
  EXPECT_TRUE(unanswered.may_replay());
}

TEST_F(TunnelTest, AFullTunnelGetsASiblingAndIsUsedAgainOnceItHasRoom) {
  tunnels_.client_context.settings.max_pooled_streams = 2;
  for (int i = 0; i < 4; ++i) Connect();
  EXPECT_EQ(tunnels_.wires.size(), 2U);
  clients_.front().Abort();
  world_.Run();
  Connect();
  EXPECT_EQ(tunnels_.wires.size(), 2U);
}

TEST_F(TunnelTest, RequestsBeyondThePeersLimitAreSentBackAtOnce) {
  tunnels_.client_context.settings.max_pooled_streams = 1000;
  for (std::size_t i = 0; i < PeerLimits().streams + 1; ++i) Open();
  world_.Run();
  EXPECT_EQ(servers_.size(), PeerLimits().streams);
  EXPECT_TRUE(clients_.back().may_replay());
  Connect();
  EXPECT_EQ(tunnels_.wires.size(), 2U);
}

TEST_F(TunnelTest, AnIdleTunnelClosesOnlyAfterItsLastStream) {
  const auto [client, server] = Connect();
  world_.Run(1h);
  EXPECT_EQ(tunnels_.open_tunnels, 1);
  client.Abort();
  world_.Run();
  EXPECT_EQ(server.reason(), Reason::kReset);
  EXPECT_EQ(tunnels_.open_tunnels, 0);
  EXPECT_FALSE(tunnels_.servers.front().tunnel || tunnels_.servers.front().failure);
}

TEST_F(TunnelTest, AnIdleTunnelToAVanishedPeerDoesNotHoldUpItsRetirement) {
  Connect().first.Abort();
  world_.Run();
  world_.engine.EndOf(tunnels_.wires[0]).silent = true;
  tunnels_.pool->RetireAll();
  world_.Run(1s);
  EXPECT_EQ(tunnels_.open_tunnels, 0);
}

TEST_F(TunnelTest, ARetiringServerStillTakesTheRequestThatWasOnItsWay) {
  Connect();
  ServerTunnel().Retire();
  const App& in_flight = Open();
  world_.Run();
  EXPECT_TRUE(in_flight.opened);
  Connect();
  EXPECT_EQ(tunnels_.wires.size(), 2U);
  clients_.clear();
  world_.Run();
  EXPECT_EQ(tunnels_.open_tunnels, 1);
}

TEST_F(TunnelTest, RevokingThePeerCutsALiveTunnel) {
  const auto [client, server] = Connect();
  const test::TunnelPki& pki = test::TunnelPki::Get();
  tunnels_.server_context.revocations =
      tls::RevocationList::Parse(pki.root.Revoke({pki.client->chain().front().pem})).value();
  ServerTunnel().CheckRevocation();
  world_.Run();
  EXPECT_EQ(server.reason(), Reason::kRevoked);
  EXPECT_EQ(client.reason(), Reason::kUnreachable);
}

TEST_F(TunnelTest, ANestedTunnelBlamesTheGatewayOnlyForItsOwnFaults) {
  tunnels_.on_request = [&](io::Handle<Stream> outer) {
    outer->Accept("");
    tunnels_.servers.emplace_back(tunnels_, std::move(outer));
  };
  const auto side_of_failure = [&](const PoolKey& inner) {
    io::Handle<Stream> outer = tunnels_.Open();
    const App client(tunnels_.pool->Nest(inner, {.authority = "db:5432"}, std::move(outer),
                                         test::TunnelPki::Get().client));
    world_.Run(2s);
    EXPECT_EQ(client.reason(), Reason::kPeerIdentity);
    return client.failure.value_or(Failure()).side;
  };
  const PoolKey right = tunnels_.key;
  PoolKey wrong = right;
  wrong.accepted_identities = {test::Id("other")};

  EXPECT_EQ(side_of_failure(wrong), Side::kBeyond);
  tunnels_.key = wrong;
  EXPECT_EQ(side_of_failure(right), Side::kPeer);
}

TEST_F(TunnelTest, ANestedTunnelDeliversAnUploadThatOutlastsItsStream) {
  const auto accept = tunnels_.on_request;
  tunnels_.on_request = [&](io::Handle<Stream> outer) {
    outer->Accept("");
    tunnels_.servers.emplace_back(tunnels_, std::move(outer));
  };
  io::Handle<Stream> outer = tunnels_.Open();
  App client(tunnels_.pool->Nest(tunnels_.key, {.authority = "db:5432"}, std::move(outer),
                                 test::TunnelPki::Get().client));
  tunnels_.on_request = [&, gateway = tunnels_.on_request](io::Handle<Stream> stream) {
    (stream->opening().request.authority == "db:5432" ? accept : gateway)(std::move(stream));
  };
  world_.Run();
  ASSERT_TRUE(client.opened) << client.error_text();
  App& server = servers_.back();
  server.channel->Finish();
  server.Read();
  client.Read();
  const std::string upload = test::Pattern(2 * kMiB);
  client.Write(upload);
  client.channel->Finish();
  while (!client.channel->Finished()) world_.loop.RunOnce();
  client.channel.reset();
  world_.Run();
  EXPECT_TRUE(server.received == upload && server.ended);
  EXPECT_EQ(tunnels_.open_tunnels, 1);
}

}  // namespace
}  // namespace culvert::hbone
