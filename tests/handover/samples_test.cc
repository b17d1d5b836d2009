// What real proxies wrote in each version of the format must always decode and rebuild in full.
//
// samples/1/ has one message of each kind. Its two offers were taken at the same moment from nodes
// `a` and `b`, so both ends of their tunnels can be rebuilt, joined and used. Their secrets protect
// nothing else. Each connection is known by the port that its client dialled.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/read_file.h"
#include "handover/codec.h"
#include "proxy/migration/pending_import.h"
#include "tests/support/sim_pod.h"

namespace culvert::handover {
namespace {

using ::testing::ElementsAre;

constexpr std::uint16_t kTunnelledOut = 9001;
constexpr std::uint16_t kTunnelledIn = 9002;
constexpr std::uint16_t kClientEnded = 9003;
constexpr std::uint16_t kServerEnded = 9004;
constexpr std::uint16_t kBlocked = 9005;  // Its client wrote only "x", and its server never read.
constexpr std::uint16_t kPassthrough = 9006;
constexpr std::uint16_t kPlaintext = 9007;
constexpr std::uint16_t kDoubleHbone = 9008;  // Its gateway is not in the sample.
constexpr std::size_t kMostDescriptors = 32;

class Version1 : public ::testing::Test {
 protected:
  struct Applications {
    test::App client;
    test::App server;
    std::size_t queued_for_server = 0;
  };

  template <typename Kind>
  Kind Open(std::string_view name) {
    const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe")
                                           .replace_filename(fmt::format("samples/1/{}.pb", name));
    const std::string bytes = ReadFile(path, kMiB).value();
    EncodedMessage envelope;
    envelope.bytes = SharedBytes(bytes);
    while (envelope.descriptors.size() < kMostDescriptors) {
      envelope.descriptors.emplace_back(world_.engine.MakeConnection().first);
    }
    return std::get<Kind>(Decode(std::move(envelope)).value());
  }

  void LandBothNodes() {
    for (const auto& [name, pod] : {std::pair("offer_a", &a_), std::pair("offer_b", &b_)}) {
      Offer offer = Open<Offer>(name);
      for (proxy::ConnectionGroup& group : offer.groups) {
        for (proxy::ExportedTunnel& tunnel : group.tunnels) JoinToItsPeer(tunnel);
        for (proxy::ExportedConnection& connection : group.connections) Plug(group, connection);
        const Result<proxy::PendingImport*> landing =
            proxy::PendingImport::Prepare(pod->served(), std::move(group));
        ASSERT_TRUE(landing) << landing.error().message;
        (*landing)->Activate();
      }
    }
    world_.Run();
  }

  // The two ends of a tunnel have the same secrets, the other way round.
  void JoinToItsPeer(proxy::ExportedTunnel& tunnel) {
    auto* socket = std::get_if<io::SocketState>(&tunnel.transport);
    if (socket == nullptr) return;
    const tls::SessionState& tls = tunnel.state.tls;
    const auto peer = far_ends_.find(std::string(AsText(tls.read.secret.bytes)));
    if (peer != far_ends_.end()) return socket->fd.Reset(peer->second);
    const auto [near, far] = world_.engine.MakeConnection();
    socket->fd.Reset(near);
    far_ends_.emplace(AsText(tls.write.secret.bytes), far);
  }

  void Plug(const proxy::ConnectionGroup& group, proxy::ExportedConnection& connection) {
    Applications& applications = applications_[connection.path.addressed.port];
    Plug(connection.client, applications.client);
    Plug(connection.server, applications.server);
    if (const auto* socket = std::get_if<io::SocketState>(&connection.server)) {
      applications.queued_for_server += socket->unsent.size();
    } else if (const auto* place = std::get_if<io::StreamReference>(&connection.server)) {
      for (const auto& stream : group.tunnels.at(place->tunnel_index).state.http2.streams) {
        if (stream.id == place->stream_id) applications.queued_for_server += stream.unsent.size();
      }
    }
  }

  void Plug(io::ChannelState& side, test::App& application) {
    auto* socket = std::get_if<io::SocketState>(&side);
    if (socket == nullptr) return;
    const auto [near, far] = world_.engine.MakeConnection();
    socket->fd.Reset(near);
    application.Attach(world_.Adopt(far));
    application.Read();
  }

  // Each side sends more than any window, and then ends cleanly.
  void ExpectToCarry(const test::App& from, const test::App& to) {
    const std::string expected = to.received + test::Pattern(600 * kKiB);
    from.Write(std::string_view(expected).substr(to.received.size()));
    from.channel->Finish();
    world_.Run();
    EXPECT_TRUE(to.received == expected) << to.received.size();
    EXPECT_TRUE(to.ended);
    EXPECT_EQ(to.error_text(), "");
  }

  std::map<std::uint16_t, proxy::ConnectionStatus> ConnectionsOfA() {
    proxy::Inspection inspection;
    for (const proxy::Flow& flow : a_.served().flows()) flow.Describe(inspection);
    std::map<std::uint16_t, proxy::ConnectionStatus> by_bytes;
    // Each client had sent as many bytes as its port's number.
    for (const proxy::ConnectionStatus& status : inspection.connections) {
      by_bytes.emplace(static_cast<std::uint16_t>(status.client_bytes), status);
    }
    return by_bytes;
  }

  // The group is one dialled tunnel with four connections.
  proxy::ConnectionGroup LargestGroup() { return std::move(Open<Offer>("offer_a").groups.back()); }

  test::World world_;
  test::SimPod a_{world_};
  test::SimPod b_{world_};
  std::map<std::uint16_t, Applications> applications_;
  std::map<std::string, int> far_ends_;
};

TEST_F(Version1, EveryMessageDecodes) {
  const auto hello = Open<Hello>("hello");
  EXPECT_THAT(hello.versions, ElementsAre(1));
  EXPECT_EQ(hello.purpose, Purpose::kHandOver);
  EXPECT_EQ(hello.release, "0.1.0");
  EXPECT_THAT(Open<Refusal>("refusal").reason, ::testing::HasSubstr("no format version in common"));

  const auto pods = Open<Pods>("pods");
  ASSERT_EQ(pods.pods.size(), 1U);
  const Pod& pod = pods.pods.front();
  EXPECT_EQ(pod.info.name, "pod");
  EXPECT_EQ(pod.info.ns, "default");
  EXPECT_TRUE(pod.netns);
  EXPECT_GE(pod.listeners.size(), 3U);
  EXPECT_EQ(pods.connections, 8U);
  EXPECT_THAT(Open<PodsTaken>("pods_taken").shared_uids, ElementsAre(pod.info.uid));

  const std::size_t groups = Open<Offer>("offer_a").groups.size();
  EXPECT_EQ(Open<Verdict>("verdict").objections, std::vector<std::string>(groups));
  const auto release = Open<Release>("release");
  EXPECT_EQ(release.released, std::vector<bool>(groups, true));
  EXPECT_GT(release.paused, Duration::zero());
  Open<Adopted>("adopted");
  EXPECT_EQ(Open<Done>("done").declined, 0U);
}

TEST_F(Version1, EveryConnectionCarriesOn) {
  ASSERT_NO_FATAL_FAILURE(LandBothNodes());

  const Applications& blocked = applications_.at(kBlocked);
  EXPECT_GT(blocked.queued_for_server, 0U);
  EXPECT_EQ(blocked.server.received, std::string(blocked.queued_for_server, 'x'));
  for (const std::uint16_t port : {kTunnelledOut, kTunnelledIn, kClientEnded, kServerEnded,
                                   kBlocked, kPassthrough, kPlaintext}) {
    SCOPED_TRACE(port);
    const Applications& ends = applications_.at(port);
    if (port != kClientEnded) ExpectToCarry(ends.client, ends.server);
    if (port != kServerEnded) ExpectToCarry(ends.server, ends.client);
  }

  EXPECT_THAT(ConnectionsOfA(), ElementsAre(::testing::Key(kDoubleHbone)));
}

TEST_F(Version1, ConnectionsKeepTheirRecords) {
  ASSERT_NO_FATAL_FAILURE(LandBothNodes());

  const auto connections = ConnectionsOfA();
  EXPECT_EQ(connections.size(), 8U);
  using proxy::Protocol;
  const std::vector<std::tuple<std::uint16_t, bool, Protocol>> expected = {
      {kTunnelledOut, false, Protocol::kHbone},
      {kTunnelledIn, true, Protocol::kHbone},
      {kPassthrough, false, Protocol::kTcp},
      {kPlaintext, true, Protocol::kTcp},
      {kDoubleHbone, false, Protocol::kDoubleHbone}};
  for (const auto& [port, inbound, protocol] : expected) {
    SCOPED_TRACE(port);
    const proxy::ConnectionStatus& status = connections.at(port);
    EXPECT_EQ(status.inbound, inbound);
    EXPECT_EQ(status.protocol, protocol);
    EXPECT_GT(status.age, Duration::zero());
  }
}

TEST_F(Version1, ACorruptGroupIsDeclinedWithItsFaultAndLeavesNothing) {
  using proxy::ConnectionGroup;
  static const auto kHttp2 = [](ConnectionGroup& group) -> auto& {
    return group.tunnels[0].state.http2;
  };
  const std::vector<std::pair<std::string_view, void (*)(ConnectionGroup&)>> faults = {
      {"no client's stream id", [](ConnectionGroup& p) { ++kHttp2(p).highest_stream_id; }},
      {"a window is too large", [](ConnectionGroup& p) { kHttp2(p).send_window = UINT32_MAX; }},
      {"out of order", [](ConnectionGroup& p) { std::ranges::reverse(kHttp2(p).streams); }},
      {"out of range", [](ConnectionGroup& p) { kHttp2(p).streams[0].receive_window = 1U << 30U; }},
      {"ended too early", [](ConnectionGroup& p) { kHttp2(p).streams[0].end_sent = true; }},
      {"cannot rebuild HTTP/2",
       [](ConnectionGroup& p) { kHttp2(p).our_settings[/*frame size*/ 5] = 1; }},
      {"cannot rebuild TLS", [](ConnectionGroup& p) { p.tunnels[0].state.tls.cipher_suite = 0; }},
      {"lacks its transport", [](ConnectionGroup& p) { p.tunnels[0].transport = {}; }},
      {"lacks a side", [](ConnectionGroup& p) { p.connections[0].client = {}; }},
      {"joins two streams",
       [](ConnectionGroup& p) { p.connections[0].client = io::StreamReference(); }},
      {"is unknown", [](ConnectionGroup& p) { p.connections[0].server = io::StreamReference(); }},
      {"belongs to no connection", [](ConnectionGroup& p) { p.connections.pop_back(); }}};
  for (const auto& [fault, corrupt] : faults) {
    ConnectionGroup group = LargestGroup();
    corrupt(group);
    const Result<proxy::PendingImport*> landing =
        proxy::PendingImport::Prepare(a_.served(), std::move(group));
    ASSERT_FALSE(landing) << fault;
    EXPECT_THAT(landing.error().message, ::testing::HasSubstr(std::string(fault)));
    world_.Run();
    EXPECT_EQ(a_.flows() + world_.loop.open_descriptors(), 0U);
  }
}

TEST_F(Version1, ATunnelThatArrivesWithMoreThanTheBudgetIsShed) {
  test::SimPod small(world_, {.memory_budget = kMiB});
  proxy::ConnectionGroup group = LargestGroup();
  std::get<io::SocketState>(group.tunnels[0].transport).unsent =
      SharedBytes(std::string(3 * kMiB / 2, 'x'));
  proxy::PendingImport::Prepare(small.served(), std::move(group)).value()->Activate();
  ASSERT_EQ(small.flows(), 5U);

  world_.Run();

  EXPECT_EQ(small.flows(), 0U);
}

}  // namespace
}  // namespace culvert::handover
