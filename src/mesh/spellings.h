// How the local configuration and the dump spell the model's values. Each list is in the order of
// its enumeration, or false before true.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace culvert::mesh::spellings {

template <typename... Texts>
constexpr std::array<std::string_view, sizeof...(Texts)> Words(Texts... texts) {
  return {texts...};
}

template <std::size_t Count, typename Value>
constexpr std::string_view Of(const std::array<std::string_view, Count>& words, Value value) {
  return words.at(static_cast<std::size_t>(value));
}

inline constexpr auto kProtocols = Words("TCP", "HBONE");
inline constexpr auto kWorkloadTypes = Words("deployment", "cronjob", "pod", "job");
inline constexpr auto kHealthy = Words("Unhealthy", "Healthy");
inline constexpr auto kHostNetwork = Words("Standard", "HostNetwork");
inline constexpr auto kTunnelProtocols = Words("NONE", "PROXY");

inline constexpr auto kModes = Words("Standard", "Strict", "Failover", "Passthrough");
inline constexpr auto kScopes = Words("Region", "Zone", "Subzone", "Node", "Cluster", "Network");
inline constexpr auto kAllowUnhealthy = Words("OnlyHealthy", "AllowAll");
inline constexpr auto kIpFamilies = Words("Automatic", "IPv4", "IPv6", "Dual");
inline constexpr auto kVisibilities = Words("Public", "Namespace");

inline constexpr auto kPolicyScopes = Words("Global", "Namespace", "WorkloadSelector");
inline constexpr auto kActions = Words("Allow", "Deny");
inline constexpr auto kStringMatches = Words("Exact", "Prefix", "Suffix", "Presence");

// Visits each list of a mesh::Match, const or not, with its key, in the order of the keys.
template <typename Match, typename Visitor>
void ForEachMatchField(Match& match, const Visitor& visit) {
  visit("destinationIps", match.destination_ips);
  visit("destinationPorts", match.destination_ports);
  visit("namespaces", match.namespaces);
  visit("notDestinationIps", match.not_destination_ips);
  visit("notDestinationPorts", match.not_destination_ports);
  visit("notNamespaces", match.not_namespaces);
  visit("notPrincipals", match.not_principals);
  visit("notServiceAccounts", match.not_service_accounts);
  visit("notSourceIps", match.not_source_ips);
  visit("principals", match.principals);
  visit("serviceAccounts", match.service_accounts);
  visit("sourceIps", match.source_ips);
}

}  // namespace culvert::mesh::spellings
