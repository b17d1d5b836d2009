// Applications, their relays and the tunnels between them, driven from a seed.
//
// Bytes arrive once and in order, or the connection ends in an error; and everything is returned.
// CULVERT_SIMULATION_SEEDS sets the number of seeds, and CULVERT_SIMULATION_FIRST_SEED the first.
#define OPENSSL_SUPPRESS_DEPRECATED  // What replaces RAND_METHOD is a whole provider.
#include <gtest/gtest.h>
#include <openssl/rand.h>

#include <cstdlib>
#include <deque>
#include <string>

#include "tests/proxy/connection/owned_relay.h"
#include "tests/support/sim_tunnels.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kConnectionsPerSeed = 6;
constexpr int kStepsPerSeed = 120;
constexpr std::size_t kLargestPayload = 400'000;
constexpr int kMostReplays = 5;
constexpr std::string_view kGateway = "gateway:15008";

// A signature's length depends on its nonce, and each length steers what the engine does next.
void SeedOpenSsl(std::uint64_t seed) {
  static Random random(0);
  static const RAND_METHOD kMethod{.bytes = [](unsigned char* out, int size) {
    std::generate_n(out, size, [] { return static_cast<unsigned char>(random()); });
    return 1;
  }};
  [[maybe_unused]] static const test::TunnelPki& pki = []() -> const test::TunnelPki& {
    RAND_set_rand_method(&kMethod);
    return test::TunnelPki::Get();
  }();
  random = Random(seed);
}

// Slices of one text cost nothing to make, and differ from each other.
std::string_view Payload(Random& random) {
  static const std::string kText = test::Pattern(2 * kLargestPayload);
  const std::size_t size = random.Below(random.Below(8) == 0 ? kLargestPayload : 3000);
  return std::string_view(kText).substr(random.Below(kLargestPayload), size);
}

struct Party {
  void WriteSome(std::size_t size) {
    if (!app.channel || finished) return;
    app.Write(payload.substr(written, size));
    written = std::min(payload.size(), written + size);
    finished = written == payload.size();
    if (finished) app.channel->Finish();
  }

  test::App app;
  std::string_view payload;
  std::size_t written = 0;
  bool finished = false;
};

enum class Path : std::uint8_t { kPlaintext, kTunnel, kWidenedTunnel, kNestedTunnel };

// Plays the outbound set-up: it waits for the stream, and then starts the relay.
struct SimulatedConnection final : test::App {
  void OnOpened() override { near_relay.Start(*loop, std::move(from_client), std::move(channel)); }
  void OnFailed(const Failure& error) override {
    channel.reset();
    if (error.retry != Retry::kOtherTunnel || !replay()) from_client.reset();
  }

  io::Loop* loop = nullptr;
  std::function<bool()> replay;
  Party client;
  Party server;
  io::Handle<io::Channel> from_client;
  OwnedRelay near_relay;
  OwnedRelay far_relay;
  Path path = Path::kTunnel;
  int replays = 0;
  bool served = false;
  bool disturbed = false;
};

class Simulation {
 public:
  explicit Simulation(std::uint64_t seed) : random_(seed), world_(random_()) {
    // From none, with which no window grows and each widened one slows its tunnel, to plenty.
    budget_ = OneIn(3) ? random_.Below(64 * kKiB) : test::Tunnels::kBudget;
    for (hbone::Context* context : {&tunnels_.client_context, &tunnels_.server_context}) {
      context->settings.max_stream_window = 1U << (10 + random_.Below(12));
      context->settings.connection_window = 1U << (16 + random_.Below(8));
      context->settings.max_pooled_streams = 3 + static_cast<std::uint32_t>(random_.Below(8));
      context->settings.pool_idle_timeout = std::chrono::milliseconds(100 << random_.Below(8));
      context->spare_window_bytes = budget_;
      context->spare_widened_bytes = static_cast<std::int64_t>(budget_);
    }
    if (OneIn(3)) world_.engine.LimitReceiveBuffers(1 + random_.Below(2));
    tunnels_.on_request = [this](io::Handle<hbone::Stream> stream) { Serve(std::move(stream)); };
  }

  void Play() {
    for (int step = 0; step < kStepsPerSeed; ++step) {
      if (connections_.empty() || (connections_.size() < kConnectionsPerSeed && OneIn(8))) Add();
      Act(connections_[random_.Below(connections_.size())]);
      for (std::uint64_t turn = random_.Below(6); turn > 0; --turn) world_.loop.RunOnce();
      if (OneIn(60)) world_.Run(std::chrono::milliseconds(random_.Below(500)));
    }
    // A server that is reached only once the others read again takes its turn in the second round.
    for (const Duration time : {Duration(), Duration(std::chrono::minutes(6))}) {
      world_.Run();
      for (SimulatedConnection& connection : connections_) {
        for (Party* party : {&connection.client, &connection.server}) {
          party->WriteSome(party->payload.size());
          party->app.stalled = false;
          if (party->app.channel) party->app.Read();
        }
      }
      world_.Run(time);
    }
  }

  void Verify() {
    for (const SimulatedConnection& connection : connections_) {
      const bool excused = connection.disturbed || (broken_ && connection.path != Path::kPlaintext);
      VerifyDirection(connection.client, connection.server, excused);
      VerifyDirection(connection.server, connection.client, excused);
      EXPECT_FALSE(connection.near_relay.relay || connection.far_relay.relay);
    }
    for (const OwnedRelay& gateway : gateways_) EXPECT_FALSE(gateway.relay);
    connections_.clear();
    world_.Run();
    EXPECT_EQ(tunnels_.open_tunnels, 0);
    EXPECT_EQ(world_.loop.open_descriptors(), 0U);
    for (const hbone::Context* context : {&tunnels_.client_context, &tunnels_.server_context}) {
      EXPECT_EQ(context->spare_window_bytes, budget_);
      EXPECT_EQ(context->spare_widened_bytes, static_cast<std::int64_t>(budget_));
    }
  }

  [[nodiscard]] const test::SimEngine::Tally& tally() const { return world_.engine.tally(); }

 private:
  bool OneIn(std::uint64_t count) { return random_.Below(count) == 0; }

  io::Handle<io::Channel> Plug(Party& party) {
    const auto [own, ours] = world_.engine.MakeConnection();
    world_.engine.EndOf(own).capacity = std::size_t{1} << (9 + random_.Below(9));
    party.app.Attach(world_.Adopt(own));
    return world_.Adopt(ours);
  }

  void Add() {
    const std::size_t index = connections_.size();
    SimulatedConnection& connection = connections_.emplace_back();
    connection.loop = &world_.loop;
    connection.replay = [this, index] { return Replay(index); };
    connection.client.payload = Payload(random_);
    connection.server.payload = Payload(random_);
    connection.from_client = Plug(connection.client);
    if (OneIn(6)) {
      connection.path = Path::kPlaintext;
      return connection.near_relay.Start(world_.loop, std::move(connection.from_client),
                                         Plug(connection.server));
    }
    if (OneIn(4)) connection.path = Path::kWidenedTunnel;
    if (OneIn(24)) connection.path = Path::kNestedTunnel;
    Open(index);
  }

  void Open(std::size_t index) {
    SimulatedConnection& connection = connections_[index];
    const hbone::Request request{.authority = fmt::format("server:{}", index)};
    const std::size_t wires = tunnels_.wires.size();
    io::Handle<hbone::Stream> stream =
        connection.path == Path::kNestedTunnel
            ? tunnels_.pool->Nest(tunnels_.key, request,
                                  tunnels_.Open({.authority = std::string(kGateway)}),
                                  test::TunnelPki::Get().client)
            : tunnels_.Open(request);
    if (connection.path == Path::kWidenedTunnel) stream->WidenWindow();
    connection.Attach(std::move(stream));
    if (tunnels_.wires.size() == wires) return;
    test::SimEngine::End& wire = world_.engine.EndOf(tunnels_.wires.back());
    if (OneIn(4)) wire.capacity = std::size_t{1} << (10 + random_.Below(6));
    if (OneIn(50)) {
      wire.connect_error = ECONNREFUSED;
      broken_ = true;
    }
  }

  // Unless a tunnel broke with the answer on its way, the server knows nothing of such a request.
  bool Replay(std::size_t index) {
    SimulatedConnection& connection = connections_[index];
    if (broken_ || ++connection.replays > kMostReplays) return false;
    EXPECT_FALSE(connection.served);
    Open(index);
    return true;
  }

  void Serve(io::Handle<hbone::Stream> stream) {
    const std::string authority = stream->opening().request.authority;
    stream->Accept("");
    if (authority == kGateway) {
      const auto [near, far] = world_.engine.MakeConnection();
      tunnels_.servers.emplace_back(tunnels_, world_.Adopt(far));
      return gateways_.emplace_back().Start(world_.loop, std::move(stream), world_.Adopt(near));
    }
    SimulatedConnection& connection =
        connections_.at(std::stoul(authority.substr(authority.find(':') + 1)));
    ASSERT_FALSE(std::exchange(connection.served, true));
    connection.far_relay.Start(world_.loop, std::move(stream), Plug(connection.server));
  }

  void Act(SimulatedConnection& connection) {
    Party& party = OneIn(2) ? connection.client : connection.server;
    if (!party.app.channel) return;
    const bool has_tunnels = !tunnels_.wires.empty();
    if (OneIn(60)) {
      connection.disturbed = true;
      party.app.Abort();
    } else if (OneIn(400) && has_tunnels) {
      world_.engine.Break(tunnels_.wires[random_.Below(tunnels_.wires.size())]);
      broken_ = true;
    } else if (OneIn(200) && has_tunnels && tunnels_.servers.back().tunnel) {
      tunnels_.servers.back().tunnel->Retire();
    } else if (OneIn(2)) {
      party.WriteSome(random_.Below(OneIn(3) ? 300'000 : 500));
    } else {
      party.app.stalled = OneIn(2);
      party.app.Read();
    }
  }

  static void VerifyDirection(const Party& from, const Party& to, bool excused) {
    EXPECT_TRUE(from.payload.starts_with(to.app.received));
    const bool whole = to.app.received.size() == from.payload.size();
    // Only the sender's own end may look like one.
    EXPECT_TRUE(!to.app.ended || (from.finished && whole));
    if (excused) {
      EXPECT_TRUE(!to.app.channel || to.app.ended || to.app.failure);
    } else {
      EXPECT_TRUE(to.app.ended && !to.app.failure) << to.app.error_text();
    }
  }

  Random random_;
  test::World world_;
  test::Tunnels tunnels_{world_};
  std::deque<OwnedRelay> gateways_;
  std::deque<SimulatedConnection> connections_;
  std::size_t budget_ = 0;
  bool broken_ = false;
};

test::SimEngine::Tally Simulate(std::uint64_t seed) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  SeedOpenSsl(seed);
  Simulation simulation(seed);
  simulation.Play();
  simulation.Verify();
  return simulation.tally();
}

std::uint64_t Setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST(Simulation, ASeedPlaysTheSameWhateverCameBefore) {
  const test::SimEngine::Tally first = Simulate(1);
  EXPECT_NE(Simulate(2), first);
  EXPECT_EQ(Simulate(1), first);
}

TEST(Simulation, MeetsEachKindOfTrouble) {
  using Tally = test::SimEngine::Tally;
  std::vector unmet = {
      &Tally::short_reads,        &Tally::short_writes, &Tally::delayed_completions,
      &Tally::late_cancellations, &Tally::resets,       &Tally::starved_receives,
      &Tally::full_sockets};
  for (std::uint64_t seed = 1; seed <= 60 && !unmet.empty(); ++seed) {
    std::erase_if(unmet, [tally = Simulate(seed)](auto count) { return tally.*count > 0; });
  }
  EXPECT_EQ(unmet.size(), 0U);
}

TEST(Simulation, BytesArriveOnceAndInOrderOrTheConnectionFails) {
  const std::uint64_t first = Setting("CULVERT_SIMULATION_FIRST_SEED", 1);
  const std::uint64_t count = Setting("CULVERT_SIMULATION_SEEDS", 60);
  for (std::uint64_t i = 0; i < count && !HasFailure(); ++i) Simulate(first + i);
}

}  // namespace
}  // namespace culvert::proxy
