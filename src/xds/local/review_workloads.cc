// Finds the slips after which a workload would be reached in plaintext, or not at all.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "base/spelling.h"
#include "base/spiffe_id.h"
#include "xds/local/review.h"

namespace culvert::xds::yaml {
namespace {

bool IsTunnelled(const mesh::Workload& workload) {
  return workload.protocol == mesh::TunnelProtocol::kHbone;
}

bool HasValue(const Node& map, std::string_view key) {
  const Node* value = FindField(map, key);
  return value != nullptr && value->kind != Node::Kind::kNull;
}

std::string WorkloadInfoOf(const mesh::Workload& workload) {
  return fmt::format("{}/{}/{}", workload.ns, workload.name, AccountOf(workload));
}

bool IsOwn(const mesh::Workload& workload, const LocalContext& context) {
  const auto& own = context.own;
  return own && workload.ns == own->ns && workload.name == own->name &&
         AccountOf(workload) == own->service_account;
}

// Only a record that shows no sign of having a proxy may leave its protocol out. Where members of
// the mesh go without a service account, the lack of one is no such evidence.
Result<> CheckProtocols(Review& review) {
  const auto& workloads = review.config().workloads;
  const bool anonymous_members = std::ranges::any_of(
      workloads, [](const auto& it) { return IsTunnelled(it) && it.service_account.empty(); });
  for (const mesh::Workload& workload : workloads) {
    const Node& node = review.NodeOf(workload);
    if (HasValue(node, "protocol")) continue;
    const bool may_have_proxy =
        !workload.service_account.empty() || !workload.trust_domain.empty() ||
        !workload.authorization_policies.empty() || (anonymous_members && !workload.ips.empty()) ||
        IsOwn(workload, review.context());
    Result<> reported = review.Report(
        node, may_have_proxy,
        fmt::format("workload \"{}\" has no \"protocol\", which means plaintext; write "
                    "`protocol: HBONE`, or `protocol: TCP` if it has no proxy",
                    workload.uid));
    if (!reported) return reported;
  }
  return {};
}

Result<> CheckTunnelled(Review& review, const mesh::Workload& workload) {
  const Node& node = review.NodeOf(workload);
  if (const std::string id = "spiffe://" + PrincipalOf(workload); !SpiffeId::Parse(id)) {
    return FailAt(node, "\"{}\" is no identity: its parts have only letters, digits and `.-_`", id);
  }
  if (!workload.ips.empty() || !workload.hostname.empty() || workload.network_gateway) return {};
  return review.Report(*FindField(node, "workloadIps"), !HasValue(node, "workloadIps"),
                       fmt::format("workload \"{}\" has no address, so connections to it are in "
                                   "plaintext; `workloadIps: []` is for one that takes none",
                                   workload.uid));
}

// A copied record that keeps the address leaves the new machine's own unlisted.
Result<> CheckAddresses(const Review& review) {
  std::map<std::pair<std::string_view, IpAddress>, const mesh::Workload*> owners;
  for (const mesh::Workload& workload : review.config().workloads) {
    if (!IsTunnelled(workload) || !workload.healthy || workload.host_network) continue;
    for (const IpAddress& ip : workload.ips) {
      const mesh::Workload& owner =
          *owners.try_emplace({workload.network, ip}, &workload).first->second;
      if (&owner == &workload || PrincipalOf(owner) == PrincipalOf(workload)) continue;
      return FailAt(*FindField(review.NodeOf(workload), "workloadIps"),
                    "{} is already the address of \"{}\" on line {}, which has another identity",
                    ip, owner.uid, review.NodeOf(owner).line);
    }
  }
  return {};
}

// An address on another network is unknown on this one, and so is dialled in plaintext.
Result<> CheckNetworks(const Review& review) {
  const auto& workloads = review.config().workloads;
  const auto first = std::ranges::find_if(workloads, IsTunnelled);
  if (first == workloads.end() ||
      std::ranges::any_of(workloads, [](const auto& it) { return bool{it.network_gateway}; })) {
    return {};
  }
  for (const mesh::Workload& workload : workloads) {
    if (!IsTunnelled(workload) || workload.network == first->network) continue;
    return FailAt(review.NodeOf(workload),
                  "\"{}\" is on network \"{}\" and \"{}\" on \"{}\", with no networkGateway: they "
                  "would reach each other in plaintext",
                  workload.uid, workload.network, first->uid, first->network);
  }
  return {};
}

Result<> CheckOwnWorkload(Review& review, const LocalContext::OwnWorkload& own) {
  const auto& workloads = review.config().workloads;
  const mesh::Workload* elsewhere = nullptr;
  for (const mesh::Workload& workload : workloads) {
    if (!IsOwn(workload, review.context())) continue;
    if (own.node.empty() || workload.node == own.node) {
      if (IsTunnelled(workload)) return {};
      review.Warn(review.NodeOf(workload),
                  "this machine has `protocol: TCP`, so it is reached in plaintext");
      return {};
    }
    elsewhere = &workload;
  }
  if (elsewhere != nullptr) {
    return FailAt(review.NodeOf(*elsewhere),
                  R"(this machine's workload has node "{}", but NODE_NAME is "{}")",
                  elsewhere->node, own.node);
  }
  const std::string wanted = fmt::format("{}/{}/{}", own.ns, own.name, own.service_account);
  const std::string lack =
      fmt::format("no workload is {}, which PROXY_WORKLOAD_INFO names", wanted);
  std::vector<std::string> infos(workloads.size());
  std::ranges::transform(workloads, infos.begin(), WorkloadInfoOf);
  const auto nearest =
      NearestSpelling(wanted, std::vector<std::string_view>(infos.begin(), infos.end()));
  if (!nearest) return FailAt(review.root(), "{}", lack);
  const auto index =
      static_cast<std::size_t>(std::ranges::find(infos, nearest->text) - infos.begin());
  return FailAt(review.NodeOf(workloads[index]), "{}; the nearest is this one, {}", lack,
                nearest->text);
}

}  // namespace

std::string_view AccountOf(const mesh::Workload& workload) {
  return workload.service_account.empty() ? "default" : workload.service_account.view();
}

std::string PrincipalOf(const mesh::Workload& workload) {
  return fmt::format("{}/ns/{}/sa/{}",
                     workload.trust_domain.empty() ? "cluster.local" : workload.trust_domain.view(),
                     workload.ns, AccountOf(workload));
}

Result<> ReviewWorkloads(Review& review) {
  Result<> sound = CheckProtocols(review);
  for (const mesh::Workload& workload : review.config().workloads) {
    if (sound && IsTunnelled(workload)) sound = CheckTunnelled(review, workload);
  }
  if (sound) sound = CheckAddresses(review);
  if (!sound || !review.context().whole_mesh) return sound;
  sound = CheckNetworks(review);
  if (sound && review.context().own) sound = CheckOwnWorkload(review, *review.context().own);
  return sound;
}

}  // namespace culvert::xds::yaml
