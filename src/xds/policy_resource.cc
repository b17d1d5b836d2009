#include "xds/policy_resource.h"

#include <array>
#include <string>
#include <utility>

#include "authorization.pb.h"
#include "base/bytes.h"
#include "xds/entry_count.h"
#include "xds/field_reader.h"
#include "xds/field_walker.h"

namespace culvert::xds {
namespace {

namespace security = istio::security;
using google::protobuf::RepeatedPtrField;

// The limit is ample for a name, a namespace and three numbers.
constexpr std::size_t kMaxOutlineBytes = 4 * kKiB;

class PolicyReader : public FieldReader {
 public:
  mesh::Policy Policy(const security::Authorization& in) {
    using enum mesh::Policy::Action;
    using enum mesh::Policy::Scope;
    mesh::Policy out{
        .name = in.name(),
        .ns = in.namespace_(),
        .scope = Enum("scope", in.scope(), std::array{kGlobal, kNamespace, kWorkloadSelector}),
        .action = Enum("action", in.action(), std::array{kAllow, kDeny}),
        .dry_run = in.dry_run(),
    };
    if (!security::Action_IsValid(in.action())) {
      out.action = kDeny;
      out.rules = {mesh::Rule{mesh::Clause{}}};
      return out;
    }
    for (const security::Rule& rule : in.rules()) {
      mesh::Rule& clauses = out.rules.emplace_back();
      for (const security::Clause& clause : rule.clauses()) {
        clauses.push_back(Clause(clause, out.action));
      }
    }
    return out;
  }

 private:
  // An empty clause always matches, and an empty match never does.
  mesh::Clause Clause(const security::Clause& in, mesh::Policy::Action action) {
    mesh::Clause out;
    for (const security::Match& match : in.matches()) {
      const std::size_t faults_before = fault_count();
      out.push_back(Match(match));
      if (fault_count() == faults_before) continue;
      if (action == mesh::Policy::Action::kDeny) return {};
      out.back() = {};
    }
    return out;
  }

  mesh::Match Match(const security::Match& in) {
    return {
        .namespaces = Strings(in.namespaces()),
        .not_namespaces = Strings(in.not_namespaces()),
        .principals = Strings(in.principals()),
        .not_principals = Strings(in.not_principals()),
        .service_accounts = Accounts(in.service_accounts()),
        .not_service_accounts = Accounts(in.not_service_accounts()),
        .source_ips = Prefixes(in.source_ips()),
        .not_source_ips = Prefixes(in.not_source_ips()),
        .destination_ips = Prefixes(in.destination_ips()),
        .not_destination_ips = Prefixes(in.not_destination_ips()),
        .destination_ports = Ports(in.destination_ports()),
        .not_destination_ports = Ports(in.not_destination_ports()),
    };
  }

  std::vector<mesh::StringMatch> Strings(const RepeatedPtrField<security::StringMatch>& in) {
    using enum mesh::StringMatch::Kind;
    std::vector<mesh::StringMatch> out;
    for (const security::StringMatch& match : in) {
      if (match.has_exact()) {
        out.push_back({kExact, match.exact()});
      } else if (match.has_prefix()) {
        out.push_back({kPrefix, match.prefix()});
      } else if (match.has_suffix()) {
        out.push_back({kSuffix, match.suffix()});
      } else if (match.has_presence()) {
        out.push_back({kPresence, ""});
      } else {
        Fault("a string match is empty");
      }
    }
    return out;
  }

  static std::vector<mesh::ServiceAccountMatch> Accounts(
      const RepeatedPtrField<security::ServiceAccountMatch>& in) {
    std::vector<mesh::ServiceAccountMatch> out;
    for (const auto& account : in) out.push_back({account.namespace_(), account.serviceaccount()});
    return out;
  }

  std::vector<Cidr> Prefixes(const RepeatedPtrField<security::Address>& in) {
    std::vector<Cidr> out;
    for (const security::Address& prefix : in) {
      if (const auto cidr = Prefix(prefix.address(), prefix.length())) out.push_back(*cidr);
    }
    return out;
  }

  std::vector<std::uint16_t> Ports(const google::protobuf::RepeatedField<std::uint32_t>& in) {
    std::vector<std::uint16_t> out;
    for (const std::uint32_t port : in) out.push_back(Port(port));
    return out;
  }
};

// A policy that may reach workloads it was not meant for must not allow anything there.
void GrantNothing(mesh::Policy& policy) {
  if (policy.action == mesh::Policy::Action::kAllow) policy.rules.clear();
}

// Extracts a serialised policy's name, namespace and numbers. Returns nullopt if it is malformed,
// or they are too long.
std::optional<std::string> OutlineOf(std::string_view body) {
  std::string outline;
  const auto keep = [&](std::size_t from, std::size_t to) {
    if (to - from > kMaxOutlineBytes - outline.size()) return false;
    outline.append(body.substr(from, to - from));
    return true;
  };
  std::size_t kept_from = 0;
  FieldWalker walker(body);
  while (const auto field = walker.Next()) {
    if (field->number == security::Authorization::kNameFieldNumber ||
        field->number == security::Authorization::kNamespaceFieldNumber) {
      continue;
    }
    if (!keep(kept_from, field->tag_position)) return std::nullopt;
    kept_from = walker.position();
  }
  if (walker.broken() || !keep(kept_from, body.size())) return std::nullopt;
  return outline;
}

}  // namespace

Result<DecodedPolicy> DecodePolicy(std::string_view body) {
  if (Result<> few = CheckEntryCount(*security::Authorization::descriptor(), body); !few) {
    return std::unexpected(few.error());
  }
  security::Authorization authorization;
  if (!authorization.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return Fail("its body cannot be decoded");
  }
  PolicyReader reader;
  mesh::Policy policy = reader.Policy(authorization);
  const bool scope_unknown = !security::Scope_IsValid(authorization.scope());
  if (scope_unknown) {
    policy.scope = mesh::Policy::Scope::kNamespace;
    GrantNothing(policy);
  }
  return DecodedPolicy{std::move(policy), reader.first_fault(), scope_unknown};
}

std::optional<DecodedPolicy> DecodeOutline(std::string_view body) {
  const std::optional<std::string> outline = OutlineOf(body);
  if (!outline) return std::nullopt;
  Result<DecodedPolicy> decoded = DecodePolicy(*outline);
  // An empty body would read as a global ALLOW.
  if (!decoded || decoded->policy.name.empty()) return std::nullopt;
  mesh::Policy& policy = decoded->policy;
  if (policy.action == mesh::Policy::Action::kDeny) policy.rules = {mesh::Rule{mesh::Clause{}}};
  return *std::move(decoded);
}

DecodedPolicy Unreadable(Error fault) {
  return {{.scope = mesh::Policy::Scope::kNamespace,
           .action = mesh::Policy::Action::kDeny,
           .rules = {mesh::Rule{mesh::Clause{}}}},
          std::move(fault),
          /*scope_unknown=*/true};
}

bool Rename(DecodedPolicy& decoded, std::string_view key) {
  const std::size_t slash = key.find('/');
  if (slash == std::string_view::npos) return false;
  mesh::Policy& policy = decoded.policy;
  // A body that was cut off before its namespace has lost its scope and its action too.
  if (policy.ns.empty()) policy = Unreadable({}).policy;
  // The scope of another namespace's policy says nothing of this one's.
  if (policy.ns != key.substr(0, slash)) {
    policy.scope = mesh::Policy::Scope::kNamespace;
    decoded.scope_unknown = true;
  }
  policy.ns = mesh::Name(key.substr(0, slash));
  policy.name = mesh::Name(key.substr(slash + 1));
  GrantNothing(policy);
  return true;
}

}  // namespace culvert::xds
