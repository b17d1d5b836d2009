// Routing against a model that keeps plain lists, scores every endpoint, and names every outcome.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "mesh/outbound.h"
#include "mesh/store.h"
#include "tests/mesh/random_records.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

using Outcomes = std::set<std::string>;

// The model handles the meshes of random_records.h, in which no two workloads share an address.
struct NaiveRouter {
  std::vector<Workload> workloads;
  std::vector<Service> services;  // In order of arrival.
  Workload client;

  struct Choice {
    const Workload* workload;
    IpAddress ip;
    std::uint16_t port;
  };

  [[nodiscard]] const Service* ServiceAt(const IpAddress& ip) const {
    const Service* best = nullptr;
    std::tuple<bool, bool, unsigned, bool> best_rank;
    for (const Service& service : services) {
      if (service.visibility == Visibility::kNamespace && service.ns != client.ns) continue;
      for (const auto& [network, cidr] : service.cidr_vips) {
        if (network != client.network || !cidr.Contains(ip)) continue;
        const std::tuple rank(cidr.prefix_length() == ip.bit_count(), service.ns == client.ns,
                              cidr.prefix_length(), service.canonical);
        if (best == nullptr || rank > best_rank)
          std::tie(best, best_rank) = std::pair(&service, rank);
      }
    }
    return best;
  }

  [[nodiscard]] std::size_t Score(const LoadBalancing& balancing, const Workload& other) const {
    const std::array same = {client.locality.region == other.locality.region,
                             client.locality.zone == other.locality.zone,
                             client.locality.subzone == other.locality.subzone,
                             client.node == other.node,
                             client.cluster_id == other.cluster_id,
                             client.network == other.network};
    std::size_t score = 0;
    for (std::size_t i = 0; i < balancing.preferences.size(); ++i) {
      const LoadBalancing::Scope scope = balancing.preferences[i];
      const bool leading_network = i == 0 && scope == LoadBalancing::Scope::kNetwork;
      if (same.at(std::to_underlying(scope))) {
        score += leading_network ? 100 : 1;
      } else if (!leading_network) {
        break;
      }
    }
    return score;
  }

  [[nodiscard]] static std::optional<Choice> Offer(const Service& service, const Workload& workload,
                                                   const SocketAddress& target) {
    const Membership* membership = workload.FindMembership(service.ns, service.hostname);
    const auto listed = FindTargetPort(service.ports, target.port);
    if (membership == nullptr || !listed || workload.capacity == 0) return std::nullopt;
    if (!workload.healthy && !service.load_balancing.allow_unhealthy) return std::nullopt;
    const std::uint16_t port = FindTargetPort(membership->ports, target.port).value_or(*listed);
    std::vector<IpAddress> ips = workload.ips;
    std::erase_if(ips, [&](const IpAddress& ip) { return !service.Permits(ip.family()); });
    std::ranges::stable_partition(ips, [&](auto& ip) { return ip.family() == target.ip.family(); });
    if (workload.HasIp(target.ip)) ips = {target.ip};
    const bool remote = !workload.network.empty();
    if (port == 0 || (remote ? !workload.network_gateway : ips.empty())) return std::nullopt;
    return Choice{&workload, remote ? IpAddress() : ips.front(), port};
  }

  [[nodiscard]] std::vector<Choice> Choices(const Service& service,
                                            const SocketAddress& target) const {
    const LoadBalancing& balancing = service.load_balancing;
    std::vector<Choice> choices;
    std::size_t top = 0;
    for (const Workload& workload : workloads) {
      if (const std::optional<Choice> choice = Offer(service, workload, target)) {
        choices.push_back(*choice);
        top = std::max(top, Score(balancing, workload));
      }
    }
    if (balancing.mode == LoadBalancing::Mode::kStrict) top = Score(balancing, client);
    if (balancing.mode != LoadBalancing::Mode::kStandard) {
      std::erase_if(choices, [&](auto& it) { return Score(balancing, *it.workload) != top; });
    }
    return choices;
  }

  static std::string Direct(const Choice& choice) {
    const SocketAddress address{choice.ip, choice.port};
    if (choice.workload->protocol == TunnelProtocol::kTcp) return fmt::format("plain {}", address);
    return fmt::format("tunnel {} for {}", SocketAddress{choice.ip, 15008}, address);
  }

  static Outcomes Via(const Gateway& waypoint, const SocketAddress& target) {
    if (waypoint != ByAddress(kWaypointIp)) return {"failure"};
    return {fmt::format("tunnel {}:15008 for {}", kWaypointIp, target)};
  }

  [[nodiscard]] Outcomes Predict(const SocketAddress& target) const {
    for (const Workload& workload : workloads) {
      if (workload.host_network || workload.network != client.network) continue;
      if (!workload.HasIp(target.ip)) continue;
      if (workload.waypoint) return Via(*workload.waypoint, target);
      return {Direct({&workload, target.ip, target.port})};
    }
    const Service* service = ServiceAt(target.ip);
    if (service != nullptr && service->waypoint) return Via(*service->waypoint, target);
    if (service == nullptr || service->load_balancing.mode == LoadBalancing::Mode::kPassthrough) {
      return {fmt::format("plain {}", target)};
    }
    Outcomes outcomes;
    for (const Choice& choice : Choices(*service, target)) {
      outcomes.insert(choice.workload->network.empty()
                          ? Direct(choice)
                          : fmt::format("tunnel {}:15008 for {}:{} to {}", kGatewayIp,
                                        service->hostname, target.port, choice.workload->uid));
    }
    return outcomes.empty() ? Outcomes{"failure"} : outcomes;
  }
};

std::string OutcomeOf(const Result<Route>& route) {
  if (!route) return "failure";
  if (route->kind == Route::Kind::kTcp || route->kind == Route::Kind::kPassthrough) {
    return fmt::format("plain {}", route->next_hop);
  }
  return fmt::format("tunnel {} for {}{}", route->next_hop, route->Authority(route->next_hop.ip),
                     route->remote_workload != nullptr ? " to " + route->remote_workload->uid : "");
}

NaiveRouter RandomMesh(Dice& dice, Store& store) {
  NaiveRouter model;
  for (std::size_t i = 0; i < 30; ++i) model.workloads.push_back(RandomWorkload(dice, i));
  for (std::size_t i = 0; i < kRandomServices; ++i)
    model.services.push_back(RandomService(dice, i));
  model.client = RandomWorkload(dice, 200);
  model.client.network = {};
  model.workloads.push_back(model.client);
  Workload gateway = Pod("gateway", {kGatewayIp});
  gateway.network = "far";
  store.Upsert(gateway);
  store.Upsert(Pod("waypoint", {kWaypointIp}));
  for (const Workload& workload : model.workloads) store.Upsert(workload);
  for (const Service& service : model.services) store.Upsert(service);
  return model;
}

TEST(OutboundModelTest, ReachesExactlyWhatTheNaiveModelAllows) {
  std::size_t choices_seen = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    Dice dice(seed);
    Store store;
    const NaiveRouter model = RandomMesh(dice, store);
    const Snapshot& mesh = *store.Publish();
    const Workload& client = *mesh.FindWorkload(model.client.uid);
    Random random(seed);
    for (int question = 0; question < 12; ++question) {
      const SocketAddress target = RandomTarget(dice);
      const Outcomes expected = model.Predict(target);
      Outcomes seen;
      // Draw a few times to catch a wrong outcome, and as often as it takes to see every right one.
      for (int draw = 0; draw < 2000 && (draw < 8 || seen.size() < expected.size()); ++draw) {
        seen.insert(OutcomeOf(RouteOutbound(mesh, {}, client, {{}, target}, {}, random)));
      }
      ASSERT_EQ(seen, expected) << "seed " << seed << ", target " << target.ToString();
      if (expected.size() < 2) continue;
      ++choices_seen;
      std::vector<Candidate> candidates;
      ASSERT_TRUE(RouteOutbound(mesh, {}, client, {{}, target}, {}, random, &candidates));
      ASSERT_EQ(candidates.size(), expected.size()) << "seed " << seed;
    }
  }
  EXPECT_GT(choices_seen, 100) << "the random meshes no longer exercise balancing";
}

}  // namespace
}  // namespace culvert::mesh::test
