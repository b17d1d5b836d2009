#include "tests/simulation/traffic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tests/simulation/cluster.h"
#include "tests/support/sim_world.h"

namespace culvert::simulation {
namespace {

constexpr std::size_t kLargestPayload = 400'000;
constexpr std::uint16_t kFirstClientPort = 40'000;
constexpr std::array kPathNames = {"HBONE", "service", "double HBONE", "passthrough", "plaintext"};

}  // namespace

bool Traffic::Connection::Runnable() const {
  return environment.network.SocketOf(listener).Readable();
}

void Traffic::Connection::RunStep() {
  UniqueFd accepted(environment.network.Accept(listener, test::kNoProcess));
  servers.emplace_back(environment, std::move(accepted), download, upload);
}

void Traffic::ActAtRandom() {
  Environment& env = environment_;
  if (connections_.empty() || (connections_.size() < kMaxConnections && env.OneIn(14))) {
    return Open();
  }
  Connection& connection = connections_[env.random.Below(connections_.size())];
  Transfer& transfer = env.OneIn(2) ? connection.upload : connection.download;
  if (env.OneIn(120)) {
    connection.excused = true;
    const bool by_client = connection.servers.empty() || env.OneIn(2);
    (by_client ? *connection.client : connection.servers.back()).Close(/*reset=*/env.OneIn(2));
  } else if (env.OneIn(1000)) {
    BreakTunnel();
  } else if (env.OneIn(3)) {
    transfer.reader_stalled = env.OneIn(2);
  } else {
    transfer.allowance += env.random.Below(env.OneIn(3) ? transfer.payload.size() + 2 : 300);
  }
}

Traffic::Path Traffic::ChoosePath() {
  // Each double HBONE connection costs a handshake, so they are few.
  if (environment_.OneIn(40)) return Path::kDoubleHbone;
  constexpr std::array kOthers = {Path::kHbone,   Path::kHbone,       Path::kHbone,    Path::kHbone,
                                  Path::kService, Path::kPassthrough, Path::kPlaintext};
  return kOthers.at(environment_.random.Below(kOthers.size()));
}

// Slices of one text cost nothing to make, and differ from each other.
std::string_view Traffic::ChoosePayload() {
  static const std::string kText = test::Pattern(2 * kLargestPayload);
  const std::size_t large = std::min(40 * environment_.scale, kLargestPayload);
  const std::size_t size = environment_.random.Below(environment_.OneIn(5) ? large : 3000);
  return std::string_view(kText).substr(environment_.random.Below(kLargestPayload), size);
}

void Traffic::Open() {
  const Cluster& cluster = Cluster::Get();
  const auto index = static_cast<std::uint16_t>(connections_.size());
  Connection& connection = connections_.emplace_back(environment_);
  const Path path = connection.path = ChoosePath();
  const bool to_service = path == Path::kService || path == Path::kDoubleHbone;
  connection.client_node = !to_service && environment_.OneIn(path == Path::kHbone ? 16 : 2) ? 1 : 0;
  connection.denied = !to_service && path != Path::kPassthrough && environment_.OneIn(12);
  connection.excused = connection.tunnelled() && tunnels_suspect_;
  const std::string name =
      fmt::format("connection {} ({})", index, kPathNames.at(static_cast<std::size_t>(path)));
  connection.upload = {"the server of " + name, ChoosePayload()};
  connection.download = {"the client of " + name, ChoosePayload()};

  SocketAddress client{cluster.nodes.at(connection.client_node).pods.front().ip,
                       static_cast<std::uint16_t>(kFirstClientPort + index)};
  SocketAddress server{
      cluster.nodes.at(1 - connection.client_node).pods.front().ip,
      static_cast<std::uint16_t>((connection.denied ? kFirstDeniedPort : kFirstPort) + index)};
  if (path == Path::kPlaintext) client.ip = cluster.outside;
  if (path == Path::kPassthrough) server.ip = cluster.outside;
  connection.listener = fabric_.Listen(server);
  if (to_service) server.ip = path == Path::kService ? cluster.service : cluster.remote_service;

  UniqueFd fd(environment_.network.Open(test::kNoProcess, client));
  environment_.network.SocketOf(fd.get()).capacity = environment_.Size(6);
  environment_.network.Connect(fd.get(), server);
  connection.client.emplace(environment_, std::move(fd), connection.upload, connection.download);
}

void Traffic::BreakTunnel() {
  std::vector<test::SimSocket*> tunnels;
  for (test::SimSocket& socket : environment_.network.sockets()) {
    if (Fabric::IsTunnel(socket) && !socket.closed() && !socket.dead) tunnels.push_back(&socket);
  }
  if (tunnels.empty()) return;
  environment_.network.Break(*tunnels[environment_.random.Below(tunnels.size())]);
  environment_.Count("a tunnel breaks");
  tunnels_suspect_ = true;
  for (Connection& connection : connections_) connection.excused |= connection.tunnelled();
}

void Traffic::ResumeReaders() {
  for (Connection& connection : connections_) {
    connection.upload.reader_stalled = connection.download.reader_stalled = false;
  }
}

void Traffic::FinishWriters() {
  for (Connection& connection : connections_) {
    connection.upload.allowance = connection.download.allowance = kLargestPayload + 1;
  }
}

bool Traffic::AllClosed() const {
  return std::ranges::all_of(connections_, [](const Connection& connection) {
    return connection.client->closed() && !connection.Runnable() &&
           std::ranges::all_of(connection.servers, &Application::closed);
  });
}

void Traffic::NoteDeath(test::ProcessId process, std::size_t node) {
  const bool owns_tunnel =
      std::ranges::any_of(environment_.network.sockets(), [process](const test::SimSocket& socket) {
        return socket.owner == process && !socket.closed() && Fabric::IsTunnel(socket);
      });
  tunnels_suspect_ |= owns_tunnel;
  for (Connection& connection : connections_) {
    connection.excused |= DependsOn(connection, process, node, owns_tunnel);
    connection.outlived_a_death |= !connection.servers.empty() && !connection.client->closed();
  }
}

bool Traffic::DependsOn(const Connection& connection, test::ProcessId process, std::size_t node,
                        bool owns_tunnel) {
  // These are the proxies' sockets that face the two applications.
  const test::SimSocket* near = connection.client->socket().peer;
  const test::SimSocket* far =
      connection.servers.empty() ? nullptr : connection.servers.back().socket().peer;
  for (const test::SimSocket* socket : {near, far}) {
    if (socket != nullptr && socket->owner == process && !socket->closed()) return true;
  }
  if (!connection.tunnelled() || !owns_tunnel) return false;
  // A stream that has ended both ways moves without its tunnel, which may still hold its last
  // bytes.
  if (connection.upload.finished && connection.download.finished) return true;
  // Otherwise a tunnel has the same owner as the sockets of its connections. But it also carries
  // connections that have no such socket on this node: not yet, no longer, or because it is the
  // gateway's.
  if (node == connection.client_node) return near->closed();
  return far == nullptr || far->closed() || connection.path == Path::kDoubleHbone;
}

void Traffic::Verify() {
  for (const Connection& connection : connections_) Verify(connection);
}

void Traffic::Verify(const Connection& connection) {
  const Application& client = *connection.client;
  const auto check = [&connection](const Application& end) {
    if (!end.closed()) {
      ADD_FAILURE() << "a connection hangs; " << end.Describe();
    } else if (!end.succeeded() && !connection.excused && !connection.denied) {
      ADD_FAILURE() << "a connection was cut without a cause; " << end.Describe();
    }
  };
  check(client);
  std::ranges::for_each(connection.servers, check);
  if (connection.denied) {
    EXPECT_TRUE(connection.servers.empty() && client.received() == 0 && !client.succeeded())
        << "a denied connection got through; " << client.Describe();
    environment_.Count("a policy denies");
  } else if (connection.excused) {
    if (client.failed()) environment_.Count("a fault cuts a connection");
  } else {
    EXPECT_EQ(connection.servers.size(), 1U) << client.Describe();
    environment_.Count(
        fmt::format("{} succeeds", kPathNames.at(static_cast<std::size_t>(connection.path))));
    if (connection.outlived_a_death) environment_.Count("a connection outlives a death");
  }
}

}  // namespace culvert::simulation
