#include "admin/views/mesh_json.h"

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "mesh/spellings.h"

namespace culvert::admin {
namespace {

namespace words = mesh::spellings;

void Write(JsonWriter& json, std::string_view text) { json.Text(text); }
void Write(JsonWriter& json, std::uint16_t port) { json.Number(port); }
void Write(JsonWriter& json, const IpAddress& ip) { json.Text(ip.ToString()); }
void Write(JsonWriter& json, const Cidr& cidr) { json.Text(cidr.ToString()); }
void Write(JsonWriter& json, const mesh::NetworkAddress& vip) { json.Text(vip.ToString()); }
void Write(JsonWriter& json, const mesh::Membership& in) { json.Text(in.service.ToString()); }
void Write(JsonWriter& json, mesh::LoadBalancing::Scope scope) {
  json.Text(words::Of(words::kScopes, scope));
}

void Write(JsonWriter& json, const mesh::Gateway& gateway) {
  json.BeginObject();
  json.Key("destination").Text(gateway.ToString());
  json.Key("hboneMtlsPort").Number(gateway.hbone_port);
  json.EndObject();
}

void Write(JsonWriter& json, const mesh::NetworkCidr& vip) {
  json.BeginObject();
  json.Key("cidr").Text(vip.cidr.ToString());
  json.Key("network").Text(vip.network);
  json.EndObject();
}

void Write(JsonWriter& json, const mesh::WeightedWaypoint& waypoint) {
  json.BeginObject();
  Write(json.Key("destination"), waypoint.destination);
  json.Key("weight").Number(waypoint.weight);
  json.EndObject();
}

void Write(JsonWriter& json, const mesh::StringMatch& match) {
  json.BeginObject();
  json.Key(words::Of(words::kStringMatches, match.kind));
  match.kind == mesh::StringMatch::Kind::kPresence ? json.Raw("[]") : json.Text(match.text);
  json.EndObject();
}

void Write(JsonWriter& json, const mesh::ServiceAccountMatch& match) {
  json.BeginObject();
  json.Key("namespace").Text(match.ns);
  json.Key("serviceAccount").Text(match.service_account);
  json.EndObject();
}

template <typename Range>
void WriteList(JsonWriter& json, std::string_view key, const Range& items) {
  json.Key(key).Array(items, [&](const auto& item) { Write(json, item); });
}

template <typename Range>
void ListUnlessEmpty(JsonWriter& json, std::string_view key, const Range& items) {
  if (!items.empty()) WriteList(json, key, items);
}

void TextUnlessEmpty(JsonWriter& json, std::string_view key, std::string_view text) {
  if (!text.empty()) json.Key(key).Text(text);
}

void WritePorts(JsonWriter& json, std::span<const mesh::Port> ports) {
  std::map<std::string, std::uint16_t> by_key;
  for (const mesh::Port& port : ports) by_key[std::to_string(port.service_port)] = port.target_port;
  json.BeginObject();
  for (const auto& [key, target_port] : by_key) json.Key(key).Number(target_port);
  json.EndObject();
}

void WriteApplicationTunnel(JsonWriter& json, const mesh::ApplicationTunnel& tunnel) {
  json.BeginObject();
  json.Key("port");
  tunnel.port != 0 ? json.Number(tunnel.port) : json.Null();
  json.Key("protocol").Text(words::Of(words::kTunnelProtocols, tunnel.protocol));
  json.EndObject();
}

void WriteLocality(JsonWriter& json, const mesh::Locality& locality) {
  json.BeginObject();
  json.Key("region").Text(locality.region);
  json.Key("subzone").Text(locality.subzone);
  json.Key("zone").Text(locality.zone);
  json.EndObject();
}

void WriteMemberships(JsonWriter& json, const mesh::Workload& workload, Memberships form) {
  if (form == Memberships::kKeys) return ListUnlessEmpty(json, "services", workload.services);
  json.Key("services").BeginObject();
  for (const mesh::Membership& membership : workload.services) {
    WritePorts(json.Key(membership.service.ToString()), membership.ports);
  }
  json.EndObject();
}

void WriteLoadBalancer(JsonWriter& json, const mesh::LoadBalancing& balancing) {
  json.BeginObject();
  json.Key("healthPolicy").Text(words::Of(words::kAllowUnhealthy, balancing.allow_unhealthy));
  json.Key("mode").Text(words::Of(words::kModes, balancing.mode));
  WriteList(json, "routingPreferences", balancing.preferences);
  json.EndObject();
}

}  // namespace

void WriteWorkload(JsonWriter& json, const mesh::Workload& workload, Memberships form) {
  json.BeginObject();
  if (workload.application_tunnel) {
    WriteApplicationTunnel(json.Key("applicationTunnel"), *workload.application_tunnel);
  }
  ListUnlessEmpty(json, "authorizationPolicies", workload.authorization_policies);
  TextUnlessEmpty(json, "canonicalName", workload.canonical_name);
  TextUnlessEmpty(json, "canonicalRevision", workload.canonical_revision);
  json.Key("capacity").Number(workload.capacity);
  json.Key("clusterId").Text(workload.cluster_id);
  TextUnlessEmpty(json, "hostname", workload.hostname);
  if (workload.locality != mesh::Locality()) WriteLocality(json.Key("locality"), workload.locality);
  json.Key("name").Text(workload.name);
  json.Key("namespace").Text(workload.ns);
  if (workload.native_tunnel) json.Key("nativeTunnel").Bool(true);
  TextUnlessEmpty(json, "network", workload.network);
  if (workload.network_gateway) Write(json.Key("networkGateway"), *workload.network_gateway);
  json.Key("networkMode").Text(words::Of(words::kHostNetwork, workload.host_network));
  TextUnlessEmpty(json, "node", workload.node);
  json.Key("protocol").Text(words::Of(words::kProtocols, workload.protocol));
  json.Key("serviceAccount").Text(workload.service_account);
  WriteMemberships(json, workload, form);
  json.Key("status").Text(words::Of(words::kHealthy, workload.healthy));
  json.Key("trustDomain").Text(workload.trust_domain);
  TextUnlessEmpty(json, "uid", workload.uid);
  if (workload.waypoint) Write(json.Key("waypoint"), *workload.waypoint);
  WriteList(json, "workloadIps", workload.ips);
  TextUnlessEmpty(json, "workloadName", workload.workload_name);
  json.Key("workloadType").Text(ToString(workload.workload_type));
  json.EndObject();
}

void WriteEndpoint(JsonWriter& json, const mesh::Endpoint& endpoint) {
  json.BeginObject();
  WritePorts(json.Key("port"), endpoint.membership->ports);
  json.Key("status").Text(words::Of(words::kHealthy, endpoint.workload->healthy));
  json.Key("workloadUid").Text(endpoint.workload->uid);
  json.EndObject();
}

void BeginService(JsonWriter& json, const mesh::Service& service) {
  json.BeginObject();
  json.Key("canonical").Bool(service.canonical);
  ListUnlessEmpty(json, "cidrVips", service.cidr_vips);
  json.Key("endpoints").BeginObject();
}

void EndService(JsonWriter& json, const mesh::Service& service) {
  json.EndObject();
  json.Key("hostname").Text(service.hostname);
  if (service.ip_families != mesh::IpFamilies::kAutomatic) {
    json.Key("ipFamilies").Text(words::Of(words::kIpFamilies, service.ip_families));
  }
  if (service.load_balancing != mesh::LoadBalancing()) {
    WriteLoadBalancer(json.Key("loadBalancer"), service.load_balancing);
  }
  json.Key("name").Text(service.name);
  json.Key("namespace").Text(service.ns);
  WritePorts(json.Key("ports"), service.ports);
  WriteList(json, "subjectAltNames", service.subject_alt_names);
  WriteList(json, "vips", service.vips);
  json.Key("visibility").Text(words::Of(words::kVisibilities, service.visibility));
  if (service.waypoint) Write(json.Key("waypoint"), *service.waypoint);
  ListUnlessEmpty(json, "weightedWaypoints", service.weighted_waypoints);
  json.EndObject();
}

void WriteRule(JsonWriter& json, const mesh::Rule& rule) {
  const auto write_match = [&](const mesh::Match& match) {
    json.BeginObject();
    words::ForEachMatchField(
        match, [&](std::string_view key, const auto& list) { ListUnlessEmpty(json, key, list); });
    json.EndObject();
  };
  json.Array(rule, [&](const mesh::Clause& clause) { json.Array(clause, write_match); });
}

void WritePolicy(JsonWriter& json, const mesh::Policy& policy) {
  json.BeginObject();
  json.Key("action").Text(words::Of(words::kActions, policy.action));
  json.Key("dryRun").Bool(policy.dry_run);
  json.Key("name").Text(policy.name);
  json.Key("namespace").Text(policy.ns);
  json.Key("rules").Array(policy.rules, [&](const mesh::Rule& rule) { WriteRule(json, rule); });
  json.Key("scope").Text(words::Of(words::kPolicyScopes, policy.scope));
  json.EndObject();
}

}  // namespace culvert::admin
