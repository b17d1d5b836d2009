// Applications, two relays and the tunnels between them, driven from a seed.
//
// Bytes arrive once and in order, or the connection ends in an error; and everything is returned.
// CULVERT_SIMULATION_SEEDS sets the number of seeds.
#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <string>

#include "tests/proxy/owned_relay.h"
#include "tests/support/sim_tunnels.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kConnectionsPerSeed = 6;
constexpr int kStepsPerSeed = 120;

struct Party {
  void WriteSome(std::size_t size) {
    if (!app.channel || finished) return;
    app.Write(std::string_view(payload).substr(written, size));
    written = std::min(payload.size(), written + size);
    finished = written == payload.size();
    if (finished) app.channel->Finish();
  }

  test::App app;
  std::string payload;
  std::size_t written = 0;
  bool finished = false;
};

// Plays the outbound set-up: it waits for the stream, and then starts the relay.
struct SimulatedConnection final : test::App {
  void OnOpened() override { near_relay.Start(*loop, std::move(from_client), std::move(channel)); }
  void OnFailed(const Error& /*error*/) override {
    channel.reset();
    from_client.reset();
  }

  io::Loop* loop = nullptr;
  Party client;
  Party server;
  io::Handle<io::Channel> from_client;
  OwnedRelay near_relay;
  OwnedRelay far_relay;
  bool disturbed = false;
};

class Simulation {
 public:
  explicit Simulation(std::uint64_t seed) : random_(seed), world_(seed) {
    for (hbone::Context* context : {&tunnels_.client_context, &tunnels_.server_context}) {
      context->settings.max_stream_window = 1U << (10 + random_.Below(12));
      context->settings.connection_window = 1U << (16 + random_.Below(8));
      context->settings.max_pooled_streams = 3 + static_cast<std::uint32_t>(random_.Below(4));
    }
    tunnels_.on_request = [this](io::Handle<hbone::Stream> stream) { Serve(std::move(stream)); };
  }

  void Play() {
    for (int step = 0; step < kStepsPerSeed; ++step) {
      if (connections_.empty() || (connections_.size() < kConnectionsPerSeed && OneIn(8))) Add();
      Act(connections_[random_.Below(connections_.size())]);
      for (std::uint64_t turn = random_.Below(6); turn > 0; --turn) world_.loop.RunOnce();
    }
    world_.Run();
    for (SimulatedConnection& connection : connections_) {
      for (Party* party : {&connection.client, &connection.server}) {
        party->WriteSome(party->payload.size());
        party->app.stalled = false;
        if (party->app.channel) party->app.Read();
      }
    }
    world_.Run(std::chrono::minutes(6));
  }

  void Verify() {
    for (const SimulatedConnection& connection : connections_) {
      VerifyDirection(connection.client, connection.server, connection.disturbed);
      VerifyDirection(connection.server, connection.client, connection.disturbed);
      EXPECT_FALSE(connection.near_relay.relay || connection.far_relay.relay);
    }
    connections_.clear();
    world_.Run();
    EXPECT_EQ(tunnels_.open_tunnels, 0);
    EXPECT_EQ(world_.loop.open_descriptors(), 0U);
    EXPECT_EQ(tunnels_.client_context.spare_window_bytes, test::Tunnels::kBudget);
    EXPECT_EQ(tunnels_.server_context.spare_window_bytes, test::Tunnels::kBudget);
  }

 private:
  bool OneIn(std::uint64_t count) { return random_.Below(count) == 0; }

  io::Handle<io::Channel> Plug(Party& party) {
    const auto [own, ours] = world_.engine.MakeConnection();
    world_.engine.EndOf(own).capacity = std::size_t{1} << (9 + random_.Below(9));
    party.app.Attach(world_.Adopt(own));
    return world_.Adopt(ours);
  }

  void Add() {
    SimulatedConnection& connection = connections_.emplace_back();
    connection.loop = &world_.loop;
    for (Party* party : {&connection.client, &connection.server}) {
      party->payload = test::Pattern(random_.Below(OneIn(4) ? 600'000 : 3000), random_());
    }
    connection.from_client = Plug(connection.client);
    connection.Attach(
        tunnels_.Open({.authority = fmt::format("server:{}", connections_.size() - 1)}));
  }

  void Serve(io::Handle<hbone::Stream> stream) {
    const std::string& authority = stream->opening().request.authority;
    SimulatedConnection& connection =
        connections_.at(std::stoul(authority.substr(authority.find(':') + 1)));
    stream->Accept("");
    connection.far_relay.Start(world_.loop, std::move(stream), Plug(connection.server));
  }

  void Act(SimulatedConnection& connection) {
    Party& party = OneIn(2) ? connection.client : connection.server;
    if (!party.app.channel) return;
    if (OneIn(60)) {
      connection.disturbed = true;
      party.app.Abort();
    } else if (OneIn(400)) {
      world_.engine.Break(tunnels_.wires[random_.Below(tunnels_.wires.size())]);
      broken_ = true;
    } else if (OneIn(200) && tunnels_.servers.back().tunnel) {
      tunnels_.servers.back().tunnel->Retire();
    } else if (OneIn(2)) {
      party.WriteSome(random_.Below(OneIn(3) ? 300'000 : 500));
    } else {
      party.app.stalled = OneIn(2);
      party.app.Read();
    }
  }

  void VerifyDirection(const Party& from, const Party& to, bool disturbed) const {
    EXPECT_TRUE(from.payload.starts_with(to.app.received));
    const bool whole = to.app.received.size() == from.payload.size();
    // Only the sender's own end may look like one.
    EXPECT_TRUE(!to.app.ended || (from.finished && whole));
    if (!disturbed && !broken_) {
      EXPECT_TRUE(to.app.ended && !to.app.failure) << to.app.error_text();
    } else {
      EXPECT_TRUE(!to.app.channel || to.app.ended || to.app.failure);
    }
  }

  Random random_;
  test::World world_;
  test::Tunnels tunnels_{world_};
  std::deque<SimulatedConnection> connections_;
  bool broken_ = false;
};

TEST(Simulation, BytesArriveOnceAndInOrderOrTheConnectionFails) {
  const char* setting = std::getenv("CULVERT_SIMULATION_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  const std::uint64_t seeds = setting != nullptr ? std::stoull(setting) : 60;
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Simulation simulation(seed);
    simulation.Play();
    simulation.Verify();
  }
}

}  // namespace
}  // namespace culvert::proxy
