#include "admin/views/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>

#include "admin/views/explanation.h"
#include "admin/views/json_writer.h"
#include "admin/views/mesh_json.h"
#include "mesh/spellings.h"

namespace culvert::admin {
namespace {

// An answer is for a person to read, and is built in one go on the control thread.
constexpr std::size_t kMaxExplainedEndpoints = 100;

void WriteIdentity(JsonWriter& json, const SpiffeId* identity) {
  identity != nullptr ? json.Text(identity->uri()) : json.Null();
}

void WriteWorkloadName(JsonWriter& json, const mesh::Workload* workload) {
  workload != nullptr ? json.Text(fmt::format("{}/{}", workload->ns, workload->name)) : json.Null();
}

void WriteClient(JsonWriter& json, const Client& client) {
  json.BeginObject();
  WriteWorkloadName(json.Key("workload"), client.workload);
  json.Key("address").Text(client.ip.ToString());
  WriteIdentity(json.Key("identity"), client.identity);
  json.EndObject();
}

std::string_view VerdictWord(const InboundDecision& decision) {
  if (!decision.verdict) return "refused";
  if (decision.verdict->undecided()) return "undecided";
  return decision.verdict->allowed() ? "allowed" : "denied";
}

// For a connection that is not admitted, this returns the error of its line in the access log.
std::string VerdictReason(const InboundDecision& decision) {
  if (decision.failure) return decision.failure->message;
  const mesh::Verdict verdict = decision.verdict.value_or(mesh::Verdict());
  if (verdict.policy != nullptr) return "allowed by: " + verdict.policy->Key();
  return "no deny policy matches, and no allow policy applies";
}

void WriteAppliedPolicy(JsonWriter& json, const mesh::Policy& policy, const mesh::Verdict& verdict,
                        const mesh::ConnectionFacts& facts) {
  namespace words = mesh::spellings;
  json.BeginObject();
  json.Key("policy").Text(policy.Key());
  json.Key("action").Text(words::Of(words::kActions, policy.action));
  json.Key("scope").Text(words::Of(words::kPolicyScopes, policy.scope));
  json.Key("dryRun").Bool(policy.dry_run);
  json.Key("decided").Bool(verdict.policy == &policy);
  if (const std::optional<std::size_t> rule = MatchingRule(policy, facts)) {
    json.Key("rule").Number(*rule);
    WriteRule(json.Key("clauses"), policy.rules[*rule]);
  } else {
    json.Key("rule").Null();
  }
  json.EndObject();
}

void WriteInboundDecision(JsonWriter& json, const mesh::Snapshot& mesh,
                          const InboundDecision& decision) {
  json.BeginObject();
  WriteWorkloadName(json.Key("workload"), decision.workload);
  json.Key("address").Text(decision.facts.destination.ToString());
  WriteClient(json.Key("peer"), decision.peer);
  json.Key("verdict").Text(VerdictWord(decision));
  json.Key("reason").Text(VerdictReason(decision));
  json.Key("refusal").TextOrNull(decision.failure ? ToString(decision.failure->reason) : "");
  json.Key("policies").BeginArray();
  if (decision.verdict) {
    for (const mesh::Policy* policy : ApplicablePolicies(mesh, *decision.workload)) {
      WriteAppliedPolicy(json, *policy, *decision.verdict, decision.facts);
    }
  }
  json.EndArray();
  json.Key("missingPolicies")
      .Array(decision.verdict.value_or(mesh::Verdict()).missing_policies,
             [&](std::string_view key) { json.Text(key); });
  json.EndObject();
}

void WriteExplainedEndpoint(JsonWriter& json, const ExplainedEndpoint& endpoint) {
  const mesh::Workload& workload = *endpoint.workload;
  json.BeginObject();
  WriteWorkloadName(json.Key("workload"), &workload);
  json.Key("addresses").BeginArray();
  for (const IpAddress& ip : workload.ips) json.Text(SocketAddress{ip, endpoint.port}.ToString());
  if (!workload.hostname.empty()) json.Text(fmt::format("{}:{}", workload.hostname, endpoint.port));
  json.EndArray();
  WriteIdentity(json.Key("identity"), workload.identity());
  json.Key("capacity").Number(workload.capacity);
  json.Key("verdict").TextOrNull(endpoint.decision ? VerdictWord(*endpoint.decision) : "");
  json.EndObject();
}

std::string ToJson(const mesh::Snapshot& mesh, const Explanation& answer) {
  JsonWriter json;
  json.BeginObject();
  WriteClient(json.Key("from"), answer.from);
  json.Key("to").Text(answer.to.ToString());
  json.Key("route").Text(answer.route);
  json.Key("reason").Text(answer.reason);
  json.Key("service").TextOrNull(answer.service != nullptr ? answer.service->hostname.view() : "");
  json.Key("gateway").TextOrNull(answer.gateway);
  json.Key("endpointCount").Number(answer.endpoints.size());
  const std::size_t shown = std::min(answer.endpoints.size(), kMaxExplainedEndpoints);
  json.Key("endpoints").Array(std::span(answer.endpoints).first(shown), [&](const auto& endpoint) {
    WriteExplainedEndpoint(json, endpoint);
  });
  json.Key("expectedIdentities").Array(answer.identities, [&](const SpiffeId& identity) {
    json.Text(identity.uri());
  });
  json.Key("authorization");
  answer.decision ? WriteInboundDecision(json, mesh, *answer.decision) : json.Null();
  json.Key("notes").Array(answer.notes, [&](std::string_view note) { json.Text(note); });
  json.EndObject();
  return json.Take();
}

}  // namespace

Result<std::string> Explain(const mesh::Snapshot& mesh, const mesh::Settings& settings,
                            std::string_view from, std::string_view to,
                            const Circumstances& circumstances) {
  const Result<Explanation> answer = BuildExplanation(mesh, settings, from, to, circumstances);
  if (!answer) return std::unexpected(answer.error());
  return ToJson(mesh, *answer);
}

}  // namespace culvert::admin
