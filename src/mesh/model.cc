#include "mesh/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "mesh/spellings.h"

namespace culvert::mesh {

std::string NetworkAddress::ToString() const { return fmt::format("{}/{}", network, ip); }

std::optional<NamespacedHostname> NamespacedHostname::Parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  return NamespacedHostname{.ns = text.substr(0, slash), .hostname = text.substr(slash + 1)};
}

std::string NamespacedHostname::ToString() const { return fmt::format("{}/{}", ns, hostname); }

std::string Gateway::ToString() const {
  return std::visit([](const auto& to) { return to.ToString(); }, destination);
}

std::optional<std::uint16_t> FindTargetPort(std::span<const Port> ports,
                                            std::uint16_t service_port) {
  std::optional<std::uint16_t> target;
  for (const Port& port : ports) {
    if (port.service_port == service_port) target = port.target_port;
  }
  return target;
}

std::string_view ToString(WorkloadType type) {
  return spellings::kWorkloadTypes.at(std::to_underlying(type));
}

// An entry's uid ends in text that its author chose, so entries are recognised first.
WorkloadOrigin Workload::origin() const {
  constexpr std::string_view kEntryGroup = "/networking.istio.io/";
  if (const std::size_t group = uid.find(kEntryGroup); group != std::string::npos) {
    const std::string_view kind = std::string_view(uid).substr(group + kEntryGroup.size());
    if (kind.starts_with("ServiceEntry/")) return WorkloadOrigin::kServiceEntry;
    if (kind.starts_with("WorkloadEntry/")) return WorkloadOrigin::kWorkloadEntry;
  }
  return uid.contains("//Pod/") ? WorkloadOrigin::kPod : WorkloadOrigin::kOther;
}

bool Workload::HasIp(const IpAddress& ip) const { return std::ranges::find(ips, ip) != ips.end(); }

const Membership* Workload::FindMembership(const Name& service_ns,
                                           const Name& service_hostname) const {
  for (const Membership& membership : services) {
    if (membership.service.ns == service_ns && membership.service.hostname == service_hostname) {
      return &membership;
    }
  }
  return nullptr;
}

bool Service::HasWaypoint() const {
  return waypoint || std::ranges::any_of(weighted_waypoints, [](const WeightedWaypoint& weighted) {
           return weighted.weight > 0;
         });
}

bool Service::HasVip(std::string_view network, const IpAddress& ip) const {
  return std::ranges::any_of(
      vips, [&](const NetworkAddress& vip) { return vip.ip == ip && vip.network == network; });
}

std::optional<std::uint16_t> Service::TargetPort(const Membership* membership,
                                                 std::uint16_t service_port) const {
  std::uint16_t target = 0;
  if (membership != nullptr) target = FindTargetPort(membership->ports, service_port).value_or(0);
  if (target == 0) target = FindTargetPort(ports, service_port).value_or(0);
  return target != 0 ? std::optional(target) : std::nullopt;
}

}  // namespace culvert::mesh
