#include "machine/open_connections.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "inpod/socket_table.h"
#include "machine/kernel_state.h"

namespace culvert::machine {
namespace {

bool IsExcluded(const Exclusions& excluded, const inpod::SocketEntry& socket) {
  const IpAddress& peer = socket.remote.ip;
  return std::ranges::count(excluded.inbound_ports, socket.local.port) > 0 ||
         std::ranges::count(excluded.outbound_ports, socket.remote.port) > 0 ||
         (peer.family() == Family::kV6 && IsLinkLocal(peer)) ||
         std::ranges::any_of(excluded.destinations,
                             [&peer](const Cidr& cidr) { return cidr.Contains(peer); });
}

}  // namespace

std::vector<std::string> CutOpenConnections(const Plan& plan,
                                            std::span<const IpAddress> own_addresses,
                                            const std::optional<Plan>& earlier) {
  const auto sockets = inpod::ListConnections();
  if (!sockets || !plan.proxy.carries_tcp()) return {};
  // If both ends are here, the connection is a local one, or the proxy has it already.
  std::set<std::pair<SocketAddress, SocketAddress>> ends;
  for (const inpod::SocketEntry& socket : *sockets) ends.emplace(socket.local, socket.remote);
  std::vector<std::string> cut;
  for (const inpod::SocketEntry& socket : *sockets) {
    const IpAddress& peer = socket.remote.ip;
    if (socket.mark == plan.proxy.mark || ends.contains({socket.remote, socket.local}) ||
        peer.IsLoopback() || std::ranges::count(own_addresses, peer) > 0 ||
        IsExcluded(plan.excluded, socket) || (earlier && !IsExcluded(earlier->excluded, socket))) {
      continue;
    }
    std::ignore = inpod::AbortConnection(socket);
    cut.push_back(fmt::format("{} with {}", socket.local, socket.remote));
  }
  return cut;
}

}  // namespace culvert::machine
