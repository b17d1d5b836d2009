#include "tests/simulation/cluster.h"

#include <string_view>
#include <utility>

#include "mesh/store.h"
#include "tests/mesh/records.h"
#include "tests/support/test_pki.h"

namespace culvert::simulation {
namespace {

namespace records = mesh::test;

constexpr std::string_view kIpOfA = "10.0.0.1";
constexpr std::string_view kIpOfB = "10.0.1.1";
constexpr std::string_view kGatewayIp = "192.0.2.1";
constexpr std::string_view kRefusingIp = "10.0.2.1";
constexpr std::string_view kServiceIp = "10.96.0.1";
constexpr std::string_view kRemoteServiceIp = "10.96.0.2";

// With no `target`, each port maps to itself.
std::vector<mesh::Port> ServicePorts(std::uint16_t target = 0) {
  std::vector<mesh::Port> ports;
  for (std::uint16_t port = kFirstPort; port < kFirstPort + kMaxConnections; ++port) {
    ports.push_back({port, target != 0 ? target : port});
  }
  return ports;
}

void AddRemoteNetwork(mesh::Store& store) {
  mesh::Workload remote = records::Pod("remote-b", {"10.9.0.1"});
  remote.service_account = "b";
  remote.network = "far";
  remote.network_gateway = records::ByAddress(kGatewayIp, "far");
  store.Upsert(records::MemberOf("remote", remote, ServicePorts()));
  mesh::Workload gateway = records::Pod("gateway", {kGatewayIp});
  gateway.network = "far";
  store.Upsert(gateway);
}

std::shared_ptr<const mesh::Snapshot> MakeMesh(int node, bool native_tunnel) {
  mesh::Store store;
  mesh::Workload a = records::Pod("a", {kIpOfA});
  mesh::Workload b = records::MemberOf("web", records::Pod("b", {kIpOfB}), ServicePorts());
  (node == 0 ? b : a).native_tunnel = native_tunnel;
  if (node == 0) {
    AddRemoteNetwork(store);
  } else {
    b = records::MemberOf("remote", b, ServicePorts());
    store.Upsert(records::MemberOf("remote", records::Pod("gateway", {kGatewayIp}),
                                   ServicePorts(kGatewayPort)));
  }
  store.Upsert(a);
  store.Upsert(b);
  store.Upsert(records::MemberOf("web", records::Pod("refusing", {kRefusingIp}), ServicePorts()));
  store.Upsert(records::Svc("web", {kServiceIp}, ServicePorts()));
  mesh::Service remote = records::Svc("remote", {kRemoteServiceIp}, ServicePorts());
  remote.subject_alt_names = {std::string(records::Id("ns", "b").uri())};
  store.Upsert(remote);

  mesh::Match denied;
  for (std::uint16_t port = kFirstDeniedPort; port < kFirstDeniedPort + kMaxConnections; ++port) {
    denied.destination_ports.push_back(port);
  }
  store.Upsert(records::Deny("denied-ports", std::move(denied)));
  return store.Publish();
}

Cluster MakeCluster() {
  const test::Authority root = test::Authority::Root();
  const auto pod = [&root](std::string_view name, std::string_view ip) {
    const SpiffeId identity = records::Id("ns", name);
    return PodSpec{std::string(name), records::Ip(ip), identity, root.MakeCredentials(identity)};
  };
  return {.nodes = {NodeSpec{{pod("a", kIpOfA)}, {MakeMesh(0, false), MakeMesh(0, true)}},
                    NodeSpec{{pod("b", kIpOfB), pod("gateway", kGatewayIp)},
                             {MakeMesh(1, false), MakeMesh(1, true)}}},
          .gateway = records::Ip(kGatewayIp),
          .outside = records::Ip("203.0.113.1"),
          .service = records::Ip(kServiceIp),
          .refusing_endpoint = records::Ip(kRefusingIp),
          .remote_service = records::Ip(kRemoteServiceIp)};
}

}  // namespace

const Cluster& Cluster::Get() {
  static const Cluster kCluster = MakeCluster();
  return kCluster;
}

}  // namespace culvert::simulation
