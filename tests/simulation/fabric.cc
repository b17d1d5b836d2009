#include "tests/simulation/fabric.h"

#include "tests/simulation/cluster.h"

namespace culvert::simulation {

Fabric::Fabric(Environment& environment) : environment_(environment) {
  environment.network.SetRouter(
      [this](const test::SimSocket& from, const SocketAddress& to) { return Route(from, to); });
  for (const NodeSpec& node : Cluster::Get().nodes) {
    for (const PodSpec& pod : node.pods) {
      for (const auto port : {kOutboundPort, kPlaintextPort, kHbonePort}) {
        environment.network.SocketOf(Listen({pod.ip, port})).reset_on_close = true;
      }
    }
  }
}

int Fabric::Listen(const SocketAddress& address) {
  const int fd = environment_.network.Open(test::kNoProcess, address);
  environment_.network.SocketOf(fd).capacity = environment_.Size(6);
  listeners_[address] = UniqueFd(fd);
  return fd;
}

inpod::Listeners Fabric::ListenersOf(const IpAddress& pod, test::ProcessId process) {
  const auto duplicate = [&](std::uint16_t port) {
    return UniqueFd(environment_.network.Duplicate(listeners_.at({pod, port}).get(), process));
  };
  return {.outbound = duplicate(kOutboundPort),
          .plaintext = duplicate(kPlaintextPort),
          .hbone = duplicate(kHbonePort),
          .transparent = true};
}

bool Fabric::IsTunnel(const test::SimSocket& socket) {
  return socket.destination.port == kHbonePort || socket.destination.port == kGatewayPort;
}

test::SimNetwork::Route Fabric::Route(const test::SimSocket& from,
                                      const SocketAddress& destination) {
  const Cluster& cluster = Cluster::Get();
  const bool from_application = from.owner == test::kNoProcess;
  if (from_application && IsPod(from.host)) return To({from.host, kOutboundPort});
  if (destination == SocketAddress{cluster.gateway, kGatewayPort}) {
    return To({cluster.nodes[1].pods.front().ip, kHbonePort});
  }
  if (IsPod(destination.ip) && from.host != destination.ip && destination.port != kHbonePort) {
    return To({destination.ip, kPlaintextPort});
  }
  if (destination.ip == cluster.refusing_endpoint) environment_.Count("an endpoint refuses");
  return To(destination);
}

test::SimNetwork::Route Fabric::To(const SocketAddress& listener) {
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) return {};
  return {&environment_.network.SocketOf(found->second.get()), listener};
}

bool Fabric::IsPod(const IpAddress& ip) const { return listeners_.contains({ip, kOutboundPort}); }

}  // namespace culvert::simulation
