// Random records from a small world, so that they collide in every way that matters.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "tests/mesh/records.h"

namespace culvert::mesh::test {

inline constexpr std::size_t kRandomServices = 4;
inline constexpr std::string_view kWaypointIp = "192.0.2.7";
inline constexpr std::string_view kGatewayIp = "192.0.2.1";

inline NamespacedHostname RandomServiceKey(std::size_t index) {
  return {index % 2 == 0 ? "ns" : "other", fmt::format("svc{}", index / 2)};
}

inline Interned<Gateway> RandomWaypoint(Dice& dice) {
  if (!dice.OneIn(10)) return {};
  return dice.OneIn(3) ? ByHostname("gone") : ByAddress(kWaypointIp);
}

inline std::vector<Membership> RandomMemberships(Dice& dice) {
  std::vector<Membership> memberships;
  for (std::size_t i = 0; i < kRandomServices; ++i) {
    if (dice.OneIn(2)) continue;
    memberships.push_back({.service = RandomServiceKey(i)});
    if (dice.OneIn(2)) memberships.back().ports = {{dice.Among<std::uint16_t>({80, 81}), 9000}};
  }
  return memberships;
}

// The workload's addresses follow from `index`, which is under 256.
inline Workload RandomWorkload(Dice& dice, std::size_t index) {
  Workload workload = Pod(std::to_string(index), {});
  if (!dice.OneIn(3)) workload.ips.push_back(Ip(fmt::format("fd00::{}", index)));
  if (!dice.OneIn(5)) workload.ips.push_back(Ip(fmt::format("10.0.0.{}", index)));
  workload.locality = {dice.Among({"eu", "us"}), dice.Among({"a", "b"}), dice.Among({"", "x"})};
  workload.node = dice.Among({"n1", "n2"});
  workload.cluster_id = dice.Among({"c1", "c2"});
  if (dice.OneIn(3)) {
    workload.network = "far";
    if (!dice.OneIn(4)) workload.network_gateway = ByAddress(kGatewayIp, "far");
  }
  workload.services = RandomMemberships(dice);
  workload.waypoint = RandomWaypoint(dice);
  workload.capacity = dice.Among({0U, 1U, 1U, 1U, 3U});
  workload.protocol = dice.Among({TunnelProtocol::kTcp, TunnelProtocol::kHbone});
  workload.healthy = !dice.OneIn(4);
  workload.host_network = dice.OneIn(8);
  return workload;
}

inline LoadBalancing RandomBalancing(Dice& dice) {
  using enum LoadBalancing::Mode;
  LoadBalancing balancing{
      .mode = dice.Among({kStandard, kStrict, kStrict, kFailover, kFailover, kFailover}),
      .allow_unhealthy = dice.OneIn(3)};
  if (dice.OneIn(10)) balancing.mode = kPassthrough;
  if (dice.OneIn(3)) balancing.preferences.push_back(LoadBalancing::Scope::kNetwork);
  for (std::size_t left = dice.Below(6); left > 0; --left) {
    const auto scope = static_cast<LoadBalancing::Scope>(dice.Below(6));
    if (std::ranges::count(balancing.preferences, scope) == 0) {
      balancing.preferences.push_back(scope);
    }
  }
  return balancing;
}

inline Service RandomService(Dice& dice, std::size_t index) {
  const auto [ns, hostname] = RandomServiceKey(index);
  Service service = Svc(hostname,
                        {dice.Among({"10.96.0.1", "10.96.0.2", "fd96::1"}),
                         dice.Among({"10.96.0.0/24", "10.96.0.0/16", "10.0.0.0/8", "fd96::/64"})},
                        {{80, 8080}, {81, 0}});
  service.ns = ns;
  service.subject_alt_names = {Id("ns", "remote").uri()};
  service.waypoint = RandomWaypoint(dice);
  service.load_balancing = RandomBalancing(dice);
  service.ip_families = static_cast<IpFamilies>(dice.Below(4));
  service.visibility = dice.OneIn(3) ? Visibility::kNamespace : Visibility::kPublic;
  service.canonical = dice.OneIn(3);
  return service;
}

inline SocketAddress RandomTarget(Dice& dice) {
  const std::string pod = fmt::format("10.0.0.{}", dice.Below(30));
  return {Ip(dice.Among<std::string_view>({"10.96.0.1", "10.96.0.2", "10.96.0.3", "10.96.1.1",
                                           "fd96::1", "fd96::2", "11.0.0.1", pod})),
          dice.Among<std::uint16_t>({80, 80, 80, 81, 81, 82})};
}

}  // namespace culvert::mesh::test
