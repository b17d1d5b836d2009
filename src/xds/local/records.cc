#include "xds/local/records.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/typed_text.h"
#include "mesh/spellings.h"
#include "xds/local/fields.h"

namespace culvert::xds::yaml {

namespace words = mesh::spellings;
constexpr Presence kRequired = Presence::kRequired;
constexpr std::string_view kStringMatchForms =
    "`!Exact text`, `!Prefix text`, `!Suffix text` or `!Presence []`";

// These are static, and not in an unnamed namespace, so that the templates of fields.h find them
// through their Node argument.

static std::optional<mesh::NetworkAddress> ParseNetworkAddress(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const std::optional<IpAddress> ip = IpAddress::Parse(text.substr(slash + 1));
  if (!ip) return std::nullopt;
  return mesh::NetworkAddress{.network = text.substr(0, slash), .ip = *ip};
}

static Result<> Decode(const Node& node, mesh::NetworkAddress& out) {
  if (IpAddress::Parse(node.text)) {
    return FailAt(node, R"(an address needs its network; on the default one, write "/{}")",
                  node.text);
  }
  const std::optional<mesh::NetworkAddress> address = ParseNetworkAddress(node.text);
  if (!address || !node.tag.empty()) return FailExpecting(node, "network/ip, such as /10.0.0.1");
  out = *address;
  return {};
}

static Result<> Decode(const Node& node, mesh::NamespacedHostname& out) {
  const auto key = mesh::NamespacedHostname::Parse(node.text);
  if (!key || key->ns.empty() || key->hostname.empty() || !node.tag.empty()) {
    return FailExpecting(node, "namespace/name");
  }
  out = *key;
  return {};
}

static Result<> Decode(const Node& node, mesh::Gateway& out) {
  const auto destination = [&](const Node& to) {
    if (to.text.starts_with('/') || IpAddress::Parse(to.text) || ParseNetworkAddress(to.text)) {
      return Decode(to, out.destination.emplace<mesh::NetworkAddress>());
    }
    return Decode(to, out.destination.emplace<mesh::NamespacedHostname>());
  };
  return DecodeFields(node, "gateway",
                      {{"destination", destination, kRequired},
                       {"hboneMtlsPort", Into(out.hbone_port), kRequired}});
}

static Result<> Decode(const Node& node, std::vector<mesh::Port>& out) {
  return ForEachPair(node, [&](const Node& key, const Node& value) {
    mesh::Port& port = out.emplace_back();
    const Result<> decoded = Decode(key, port.service_port);
    return decoded ? Decode(value, port.target_port) : decoded;
  });
}

static Result<> Decode(const Node& node, mesh::List<mesh::Membership>& out) {
  std::vector<mesh::Membership> memberships;
  Result<> all = ForEachPair(node, [&](const Node& key, const Node& value) {
    mesh::Membership& membership = memberships.emplace_back();
    const Result<> decoded = Decode(key, membership.service);
    return decoded ? Decode(value, membership.ports) : decoded;
  });
  out = std::move(memberships);
  return all;
}

static Result<> DecodePolicyKeys(const Node& node, mesh::List<mesh::Name>& out) {
  std::vector<mesh::Name> keys;
  Result<> all = ForEachItem(node, [&](const Node& item) {
    keys.emplace_back(item.text);
    mesh::NamespacedHostname same_form;
    return Decode(item, same_form);
  });
  out = std::move(keys);
  return all;
}

static Result<> Decode(const Node& node, mesh::Locality& out) {
  return DecodeFields(node, "locality",
                      {{"region", Into(out.region), kRequired},
                       {"zone", Into(out.zone), kRequired},
                       {"subzone", Into(out.subzone), kRequired}});
}

static Result<> Decode(const Node& node, mesh::ApplicationTunnel& out) {
  return DecodeFields(node, "applicationTunnel",
                      {{"protocol", OneOf(words::kTunnelProtocols, out.protocol), kRequired},
                       {"port", Into(out.port)}});
}

Result<> Decode(const Node& node, mesh::Workload& out) {
  const auto policies = [&](const Node& list) {
    return DecodePolicyKeys(list, out.authorization_policies);
  };
  const auto trust_domain = [&](const Node& text) {
    Result<> decoded = Decode(text, out.trust_domain);
    out.trust_domain = WithoutSpiffeScheme(text.text);
    return decoded;
  };
  return DecodeFields(node, "workload",
                      {{"workloadIps", Into(out.ips), kRequired},
                       {"namespace", Namespace(out.ns), kRequired},
                       {"services", Into(out.services), kRequired},
                       {"uid", Into(out.uid)},
                       {"name", Into(out.name)},
                       {"serviceAccount", Into(out.service_account)},
                       {"trustDomain", trust_domain},
                       {"network", Into(out.network)},
                       {"node", Into(out.node)},
                       {"hostname", Into(out.hostname)},
                       {"clusterId", Into(out.cluster_id)},
                       {"workloadName", Into(out.workload_name)},
                       {"workloadType", OneOf(words::kWorkloadTypes, out.workload_type)},
                       {"canonicalName", Into(out.canonical_name)},
                       {"canonicalRevision", Into(out.canonical_revision)},
                       {"protocol", OneOf(words::kProtocols, out.protocol)},
                       {"networkMode", OneOf(words::kHostNetwork, out.host_network)},
                       {"status", OneOf(words::kHealthy, out.healthy)},
                       {"nativeTunnel", Into(out.native_tunnel)},
                       {"waypoint", Into(out.waypoint)},
                       {"networkGateway", Into(out.network_gateway)},
                       {"applicationTunnel", Into(out.application_tunnel)},
                       {"authorizationPolicies", policies},
                       {"locality", Into(out.locality)},
                       {"capacity", Into(out.capacity)}});
}

static Result<> Decode(const Node& node, std::vector<mesh::NetworkCidr>& out) {
  return ForEachItem(node, [&](const Node& item) {
    mesh::Name network;
    const auto add = [&](const Node& text) -> Result<> {
      const Result<Cidr> cidr = DecodeCidr(text);
      if (!cidr) return std::unexpected(cidr.error());
      out.push_back({.cidr = *cidr});
      return {};
    };
    Result<> decoded = DecodeFields(
        item, "cidrVips item", {{"network", Into(network), kRequired}, {"cidr", add, kRequired}});
    if (decoded) out.back().network = network;
    return decoded;
  });
}

static Result<> Decode(const Node& node, mesh::WeightedWaypoint& out) {
  return DecodeFields(
      node, "weighted waypoint",
      {{"destination", Into(out.destination), kRequired}, {"weight", Into(out.weight), kRequired}});
}

static Result<> Decode(const Node& node, mesh::LoadBalancing::Scope& out) {
  return OneOf(words::kScopes, out)(node);
}

static Result<> Decode(const Node& node, mesh::LoadBalancing& out) {
  return DecodeFields(
      node, "loadBalancer",
      {{"routingPreferences", Into(out.preferences), kRequired},
       {"mode", OneOf(words::kModes, out.mode), kRequired},
       {"healthPolicy", OneOf(words::kAllowUnhealthy, out.allow_unhealthy), kRequired}});
}

static Result<> Decode(const Node& node, std::vector<ListedEndpoint>& out) {
  return ForEachPair(node, [&](const Node& /*key*/, const Node& value) {
    ListedEndpoint& endpoint = out.emplace_back();
    const auto uid = [&](const Node& text) {
      endpoint.workload_uid = &text;
      std::string checked;
      return Decode(text, checked);
    };
    return DecodeFields(value, "endpoint",
                        {{"workloadUid", uid, kRequired},
                         {"port", Into(endpoint.ports), kRequired},
                         {"status", OneOf(words::kHealthy, endpoint.healthy), kRequired}});
  });
}

Result<> Decode(const Node& node, ServiceEntry& out) {
  mesh::Service& service = out.service;
  return DecodeFields(node, "service",
                      {{"name", Into(service.name), kRequired},
                       {"namespace", Namespace(service.ns), kRequired},
                       {"hostname", NonEmpty(service.hostname), kRequired},
                       {"vips", Into(service.vips), kRequired},
                       {"ports", Into(service.ports), kRequired},
                       {"cidrVips", Into(service.cidr_vips)},
                       {"subjectAltNames", Into(service.subject_alt_names)},
                       {"waypoint", Into(service.waypoint)},
                       {"weightedWaypoints", Into(service.weighted_waypoints)},
                       {"loadBalancer", Into(service.load_balancing)},
                       {"ipFamilies", OneOf(words::kIpFamilies, service.ip_families)},
                       {"canonical", Into(service.canonical)},
                       {"visibility", OneOf(words::kVisibilities, service.visibility)},
                       {"endpoints", Into(out.endpoints)}});
}

// Decodes text as an AuthorizationPolicy has it, with a star at one end or none.
static Result<> DecodePattern(const Node& node, mesh::StringMatch& out) {
  using enum mesh::StringMatch::Kind;
  std::string_view text = node.text;
  if (text.starts_with('*')) {
    text.remove_prefix(1);
    out.kind = text.empty() ? kPresence : kSuffix;
  } else if (text.ends_with('*')) {
    text.remove_suffix(1);
    out.kind = kPrefix;
  }
  if (node.text.empty() || text.find_first_of("* ") != std::string_view::npos) {
    return FailExpecting(node, kStringMatchForms);
  }
  out.text = text;
  return {};
}

// Decodes `!Exact text`, `Exact: text` as the dump writes it, or a pattern.
static Result<> Decode(const Node& node, mesh::StringMatch& out) {
  if (node.tag.empty() && node.kind == Node::Kind::kScalar) return DecodePattern(node, out);
  const bool keyed = node.tag.empty() && node.kind == Node::Kind::kMap && node.children.size() == 2;
  if (!keyed && node.tag.empty()) return FailExpecting(node, kStringMatchForms);
  const Result<std::size_t> kind =
      FindWord(node, "match", keyed ? node.children[0]->text : node.tag, words::kStringMatches);
  if (!kind) return std::unexpected(kind.error());
  out.kind = static_cast<mesh::StringMatch::Kind>(*kind);
  const Node& value = keyed ? *node.children[1] : node;
  out.text = value.text;
  if (out.kind == mesh::StringMatch::Kind::kPresence) {
    if (out.text.empty() && value.children.empty()) return {};
    return FailAt(node, "`!Presence` takes no text");
  }
  // An empty prefix would match everyone.
  if (out.text.empty()) return FailAt(node, "`!{}` needs text", words::kStringMatches.at(*kind));
  return {};
}

static Result<> Decode(const Node& node, mesh::ServiceAccountMatch& out) {
  return DecodeFields(node, "service account",
                      {{"namespace", Into(out.ns), kRequired},
                       {"serviceAccount", Into(out.service_account), kRequired}});
}

// The log and certificates show an identity with its scheme, which a principal does not have.
static void DropSchemes(std::vector<mesh::StringMatch>& principals) {
  using enum mesh::StringMatch::Kind;
  for (mesh::StringMatch& match : principals) {
    const std::string bare(WithoutSpiffeScheme(match.text));
    if (bare.size() == match.text.size()) continue;
    if (match.kind == kSuffix) match.kind = kExact;  // Nothing can come before the scheme.
    if (match.kind == kPrefix && bare.empty()) match.kind = kPresence;
    match.text = bare;
  }
}

static Result<> Decode(const Node& node, mesh::Match& out) {
  std::vector<Field> fields;
  words::ForEachMatchField(
      out, [&](std::string_view key, auto& list) { fields.push_back({key, Into(list)}); });
  Result<> decoded = DecodeFields(node, "match", fields);
  DropSchemes(out.principals);
  DropSchemes(out.not_principals);
  return decoded;
}

Result<> Decode(const Node& node, mesh::Policy& out) {
  return DecodeFields(node, "policy",
                      {{"name", NonEmpty(out.name), kRequired},
                       {"namespace", Namespace(out.ns), kRequired},
                       {"scope", OneOf(words::kPolicyScopes, out.scope), kRequired},
                       {"action", OneOf(words::kActions, out.action), kRequired},
                       {"dryRun", Into(out.dry_run), kRequired},
                       {"rules", Into(out.rules), kRequired}});
}

}  // namespace culvert::xds::yaml
