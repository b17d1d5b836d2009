#include "admin/views/explanation.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "mesh/inbound.h"
#include "mesh/outbound.h"
#include "mesh/ownership.h"

namespace culvert::admin {
namespace {

// Returns the address that the workload would use with `other`.
IpAddress AddressFacing(const mesh::Workload& workload, const IpAddress& other) {
  if (workload.HasIp(other)) return other;
  const auto same = std::ranges::find(workload.ips, other.family(), &IpAddress::family);
  if (same != workload.ips.end()) return *same;
  return workload.ips.empty() ? IpAddress::Any(other.family()) : workload.ips.front();
}

bool IsMeshed(const mesh::Workload& workload) {
  return workload.protocol == mesh::TunnelProtocol::kHbone || workload.native_tunnel;
}

Client ClientOf(const mesh::Workload* workload, const IpAddress& ip) {
  return {workload, ip,
          workload != nullptr && IsMeshed(*workload) ? workload->identity() : nullptr};
}

// Visits every workload: names are indexed only for this node, and a question is rare. Another
// cluster may have a pod of the same name, so ours come first.
const mesh::Workload* FindPod(const mesh::Snapshot& mesh, const mesh::Settings& settings,
                              std::string_view ns, std::string_view name) {
  const auto rank = [&](const mesh::Workload& it) {
    return std::tuple(mesh.FindLocalWorkload(name, ns, it.service_account) == &it,
                      it.network == settings.network, std::string_view(it.uid));
  };
  const mesh::Workload* best = nullptr;
  mesh.ForEachWorkload([&](const mesh::Workload& it) {
    if (it.name == name && it.ns == ns && (best == nullptr || rank(it) > rank(*best))) best = &it;
  });
  return best;
}

Result<Client> FindSource(const mesh::Snapshot& mesh, const mesh::Settings& settings,
                          std::string_view from, const IpAddress& target) {
  if (const std::optional<IpAddress> ip = IpAddress::Parse(from)) {
    return ClientOf(mesh.FindWorkloadByIp(settings.network, *ip), *ip);
  }
  std::string_view name = from;
  const std::string_view ns = TakeUntil(name, '/');
  if (ns.empty() || name.empty()) {
    return Fail(R"(from="{}": expected namespace/pod or an IP address)", from);
  }
  const mesh::Workload* pod = FindPod(mesh, settings, ns, name);
  if (pod == nullptr) return Fail(R"(from="{}": the mesh has no such workload)", from);
  return ClientOf(pod, AddressFacing(*pod, target));
}

std::string_view RouteWord(const mesh::Route& route) {
  switch (route.kind) {
    case mesh::Route::Kind::kPassthrough:
      return "passthrough";
    case mesh::Route::Kind::kTcp:
      return "tcp";
    case mesh::Route::Kind::kHbone:
      return route.via_waypoint() ? "waypoint" : "hbone";
    case mesh::Route::Kind::kDoubleHbone:
      return "double_hbone";
  }
  std::unreachable();
}

std::string_view RouteReason(mesh::Route::Reason reason) {
  switch (reason) {
    case mesh::Route::Reason::kUnknownAddress:
      return "the mesh does not know the address";
    case mesh::Route::Reason::kPassthroughService:
      return "the address belongs to a service that is passed through";
    case mesh::Route::Reason::kWorkloadAddress:
      return "the address belongs to a workload";
    case mesh::Route::Reason::kServiceEndpoint:
      return "the address belongs to a service";
    case mesh::Route::Reason::kServiceWaypoint:
      return "the address belongs to a service that has a waypoint";
    case mesh::Route::Reason::kWorkloadWaypoint:
      return "the address belongs to a workload that has a waypoint";
  }
  std::unreachable();
}

void SortByUid(std::vector<mesh::Candidate>& candidates) {
  std::ranges::sort(candidates, {},
                    [](const auto& it) { return std::string_view(it.workload->uid); });
}

template <typename T>
bool Has(const std::vector<T>& items, const T& item) {
  return std::ranges::find(items, item) != items.end();
}

// Says what makes the answer differ from what the operator's files lead them to expect.
void AddCaveats(Explanation& answer, const Circumstances& circumstances) {
  if (const auto& local = circumstances.local_config; local && !local->error.empty()) {
    answer.notes.push_back(
        "the answer is from the last good configuration, since the file is rejected: " +
        local->error);
  }
  if (!circumstances.machine) return;
  const machine::Report& report = circumstances.machine->report;
  if (!report.installed)
    answer.notes.emplace_back("`culvert redirect` has installed no rules on this machine");
  answer.notes.insert(answer.notes.end(), report.faults.begin(), report.faults.end());
  if (Has(UnlistedAddresses(*circumstances.machine), answer.to.ip)) {
    answer.notes.emplace_back(
        "this machine has the address, but its workload does not list it, so no tunnel leads "
        "there");
  }
}

class Explainer {
 public:
  Explainer(const mesh::Snapshot& mesh, const mesh::Settings& settings, const Client& from,
            const SocketAddress& to, const std::optional<MachineState>& machine)
      : mesh_(&mesh),
        settings_(&settings),
        machine_(machine ? &*machine : nullptr),
        answer_{.from = from, .to = to} {
    const mesh::Workload* source = from.workload;
    network_ = source != nullptr ? source->network.view() : settings.network;
    const mesh::Owner owner =
        mesh::FindOwner(mesh, network_, to, source != nullptr ? source->ns.view() : "");
    owner_ = owner.workload;
    answer_.service = owner.service;
  }

  Explanation Run() && {
    const mesh::Workload* source = answer_.from.workload;
    if (LeavesUnredirected()) {
      answer_.from.identity = nullptr;
      InPlaintext("excluded",
                  "this machine's rules exclude the destination, so the connection has no identity "
                  "and no encryption");
    } else if (source != nullptr && IsMeshed(*source)) {
      FromPod(*source);
      if (ArrivesUnredirected()) {
        answer_.notes.emplace_back(
            "this machine's rules exclude the port: a client that dials it outside a tunnel meets "
            "no policy");
      }
    } else if (ArrivesUnredirected()) {
      answer_.route = "excluded";
      answer_.reason = "this machine's rules exclude the port, so no policy applies";
    } else {
      InPlaintext("plaintext",
                  "the source is not in the mesh, so it has no identity and uses no waypoint");
    }
    if (answer_.decision && !IsMeshed(*answer_.decision->workload)) {
      answer_.notes.emplace_back(
          "the destination is not marked as in the mesh, and only a proxy enforces policies");
    }
    if (answer_.route == "excluded" && answer_.decision) {
      answer_.notes.emplace_back(
          "the verdict holds unless the destination excludes the port as well, as it does SSH's by "
          "default");
    }
    return std::move(answer_);
  }

 private:
  [[nodiscard]] bool IsThisMachine(const mesh::Workload* workload, const IpAddress& ip) const {
    return machine_ != nullptr && ((workload != nullptr && workload == machine_->workload) ||
                                   Has(machine_->report.addresses, ip));
  }

  [[nodiscard]] bool LeavesUnredirected() const {
    if (!IsThisMachine(answer_.from.workload, answer_.from.ip)) return false;
    const machine::Exclusions& excluded = machine_->report.exclusions;
    return Has(excluded.outbound_ports, answer_.to.port) ||
           std::ranges::any_of(excluded.destinations,
                               [&](const Cidr& prefix) { return prefix.Contains(answer_.to.ip); });
  }

  [[nodiscard]] bool ArrivesUnredirected() const {
    return IsThisMachine(owner_, answer_.to.ip) &&
           Has(machine_->report.exclusions.inbound_ports, answer_.to.port);
  }

  void InPlaintext(std::string_view route, std::string_view reason) {
    answer_.route = route;
    answer_.reason = reason;
    for (const mesh::Candidate& to : Destinations()) {
      answer_.endpoints.push_back({to.workload, to.port, Decide(answer_.from, to)});
    }
  }

  void FromPod(const mesh::Workload& source) {
    Random random(0);  // The same question gets the same answer.
    std::vector<mesh::Candidate> candidates;
    const Result<mesh::Route> route = RouteOutbound(
        *mesh_, *settings_, source, {answer_.from.ip, answer_.to}, {}, random, &candidates);
    answer_.route = route ? RouteWord(*route) : "none";
    answer_.reason = route ? RouteReason(route->reason) : route.error().message;
    if (!route) return;
    if (route->service != nullptr) answer_.service = route->service;
    if (route->remote_workload != nullptr) answer_.gateway = route->workload->uid;
    for (const mesh::AcceptedIdentities& accepted : {route->identities, route->inner_identities}) {
      for (SpiffeId& id : accepted.ToVector()) answer_.identities.insert(std::move(id));
    }
    SortByUid(candidates);
    for (const mesh::Candidate& candidate : candidates) AddCandidate(*route, candidate);
    if (route->kind == mesh::Route::Kind::kDoubleHbone) {
      answer_.notes.emplace_back("the other network's policies are not known here");
    } else if (route->via_waypoint()) {
      BeyondWaypoint(*route);
    }
  }

  void AddCandidate(const mesh::Route& route, const mesh::Candidate& candidate) {
    const mesh::Workload& workload = *candidate.workload;
    ExplainedEndpoint& endpoint =
        answer_.endpoints.emplace_back(ExplainedEndpoint{&workload, candidate.port});
    if (workload.network != network_) return;
    const bool tunnelled =
        route.via_waypoint() || workload.protocol == mesh::TunnelProtocol::kHbone;
    if (tunnelled && workload.identity() != nullptr)
      answer_.identities.insert(*workload.identity());
    if (!route.via_waypoint()) endpoint.decision = Decide(answer_.from, candidate);
  }

  void BeyondWaypoint(const mesh::Route& route) {
    answer_.notes.emplace_back(
        "the waypoint applies its own policies, which are not known here; the destination's "
        "policies see the waypoint as their peer");
    if (answer_.service != nullptr && answer_.service->weighted_waypoints.size() > 1) {
      answer_.notes.emplace_back("the service has weighted waypoints, and this is one of them");
    }
    const Client waypoint{route.workload, route.next_hop.ip, route.workload->identity()};
    for (const mesh::Candidate& to : Destinations()) Decide(waypoint, to);
  }

  // Returns where the connection may end up when a waypoint or kube-proxy makes the choice.
  [[nodiscard]] std::vector<mesh::Candidate> Destinations() const {
    if (owner_ != nullptr) return {{owner_, answer_.to.port}};
    std::vector<mesh::Candidate> found;
    if (const mesh::Service* service = answer_.service) {
      mesh_->ForEachEndpoint(*service, [&](const mesh::Endpoint& endpoint) {
        const auto port = service->TargetPort(endpoint.membership, answer_.to.port);
        if (port && endpoint.workload->network == network_) {
          found.push_back({endpoint.workload, *port});
        }
      });
    }
    SortByUid(found);
    return found;
  }

  // This also keeps the decision that the answer will show in full.
  InboundDecision Decide(Client peer, const mesh::Candidate& to) {
    const mesh::Workload& workload = *to.workload;
    if (workload.protocol != mesh::TunnelProtocol::kHbone) peer.identity = nullptr;
    const SocketAddress address{AddressFacing(workload, answer_.to.ip), to.port};
    InboundDecision decision{&workload, peer, {peer.ip, peer.identity, address}};
    const Result<mesh::InboundTarget, Failure> target =
        RouteAt(workload, address, peer.identity != nullptr);
    if (target) {
      decision.facts.destination = target->destination;
      const mesh::Verdict& verdict =
          decision.verdict.emplace(Authorize(*mesh_, workload, decision.facts));
      if (verdict.undecided() || !verdict.allowed()) {
        decision.failure = DenialOf(verdict, decision.facts);
      }
    } else {
      decision.failure = target.error();
    }
    if (!answer_.decision || (decision.failure && !answer_.decision->failure)) {
      answer_.decision = decision;
    }
    return decision;
  }

  [[nodiscard]] Result<mesh::InboundTarget, Failure> RouteAt(const mesh::Workload& workload,
                                                             const SocketAddress& address,
                                                             bool tunnelled) const {
    if (tunnelled) {
      return RouteInbound(*mesh_, *settings_, workload, {address.ip, address.ToString()});
    }
    return RoutePlaintext(*mesh_, *settings_, workload, address,
                          [](const IpAddress&) { return true; });
  }

  const mesh::Snapshot* mesh_;
  const mesh::Settings* settings_;
  const MachineState* machine_;  // It is null in shared mode.
  std::string_view network_;
  const mesh::Workload* owner_ = nullptr;  // The workload that has the address dialled.
  Explanation answer_;
};

}  // namespace

Result<Explanation> BuildExplanation(const mesh::Snapshot& mesh, const mesh::Settings& settings,
                                     std::string_view from, std::string_view to,
                                     const Circumstances& circumstances) {
  const std::optional<SocketAddress> target = SocketAddress::Parse(Trim(to));
  if (!target || target->port == 0) {
    return Fail(R"(to="{}": expected ip:port, such as 10.0.0.1:80 or [fd00::1]:80)", to);
  }
  const Result<Client> source = FindSource(mesh, settings, Trim(from), target->ip);
  if (!source) return std::unexpected(source.error());
  Explanation answer = Explainer(mesh, settings, *source, *target, circumstances.machine).Run();
  AddCaveats(answer, circumstances);
  return answer;
}

}  // namespace culvert::admin
