// The parts of ServedPod that close tunnels which are of no more use.

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "proxy/pod/served_pod.h"

namespace culvert::proxy {
namespace {

// While a budget is short, a tunnel that has been idle this long goes, whoever has it.
constexpr Duration kLongIdleTime = std::chrono::seconds(30);
// A pod that is short because of its queues keeps a few, or each connection would cost a handshake.
constexpr std::size_t kIdleTunnelsKept = 4;

}  // namespace

void ServedPod::CloseSpareTunnels() {
  const hbone::PoolKey* covered = nullptr;
  pool_.ForEachTunnel([&covered](const hbone::PoolKey& key, hbone::Tunnel& tunnel) {
    if (tunnel.session().retiring()) return;
    if (std::exchange(covered, &key) == &key && tunnel.session().stream_count() == 0)
      tunnel.Retire();
  });
}

void ServedPod::CloseIdleTunnels() {
  std::vector<hbone::Tunnel*> idle;
  ForEachTunnel([&idle](hbone::Tunnel& tunnel) {
    const hbone::Session& session = tunnel.session();
    if (session.stream_count() == 0 && !session.retiring() && tunnel.Negotiated()) {
      idle.push_back(&tunnel);
    }
  });
  std::ranges::stable_sort(idle, std::greater(), &hbone::Tunnel::idle_time);
  const std::size_t surplus =
      std::min(account_.SurplusTunnels(), idle.size() - std::min(idle.size(), kIdleTunnelsKept));
  for (std::size_t i = 0; i < idle.size(); ++i) {
    if (i >= surplus && idle[i]->idle_time() < kLongIdleTime) break;
    const bool inbound = idle[i]->session().is_server();
    context_.metrics.TunnelRetired(inbound ? Direction::kInbound : Direction::kOutbound, "budget");
    idle[i]->Retire();
  }
}

// A record can go while its workload still runs, so open streams are left to finish.
void ServedPod::CloseTunnelsToDeparted() {
  const mesh::Snapshot& mesh = *context_.mesh;
  pool_.ForEachTunnel([&](const hbone::PoolKey& key, hbone::Tunnel& tunnel) {
    if (tunnel.session().retiring()) return;
    std::string& uid = pool_.PeerName(key);
    if (uid.empty()) {  // It was imported.
      const auto* peer = mesh.FindWorkloadByIp(context_.options.mesh.network, key.next_hop.ip);
      if (peer != nullptr) uid = peer->uid;
    }
    if (uid.empty() || mesh.FindWorkload(uid) != nullptr) return;
    context_.metrics.TunnelRetired(Direction::kOutbound, "peer_left");
    tunnel.Retire();
  });
}

}  // namespace culvert::proxy
