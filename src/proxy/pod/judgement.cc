#include "proxy/pod/judgement.h"

#include <array>
#include <string_view>
#include <vector>

#include "base/log.h"

namespace culvert::proxy {
namespace {

// Keeps a refusal to one readable line. /explain lists them all.
constexpr std::size_t kNamedPolicies = 8;

std::string KeyOf(const mesh::Policy& policy) {
  return fmt::format("{}/{}", std::string_view(policy.ns), std::string_view(policy.name));
}

// Istio turns a PeerAuthentication into a DENY policy with one of these names.
bool DemandsMutualTls(const mesh::Policy& policy) {
  const std::string_view name = policy.name;
  return name == "istio_converted_static_strict" ||
         name.starts_with("converted_peer_authentication_");
}

Reason ReasonOf(const mesh::Verdict& verdict, const mesh::ConnectionFacts& facts) {
  if (verdict.policy == nullptr) return Reason::kPolicyNoAllow;
  const bool strict = facts.source_identity == nullptr && DemandsMutualTls(*verdict.policy);
  return strict ? Reason::kPlaintextToStrict : Reason::kPolicyDeny;
}

std::string Particulars(const mesh::Snapshot& mesh, const mesh::Workload& local,
                        const mesh::ConnectionFacts& facts) {
  std::string text = facts.source_identity != nullptr
                         ? fmt::format("peer {}", facts.source_identity->uri())
                         : std::string("plaintext peer with no identity");
  text += "; policies considered:";
  const std::vector<const mesh::Policy*> policies = mesh::ApplicablePolicies(mesh, local);
  for (std::size_t i = 0; i < policies.size() && i < kNamedPolicies; ++i) {
    text.append(i == 0 ? " " : ", ").append(KeyOf(*policies[i]));
  }
  if (policies.empty()) text += " none";
  if (policies.size() > kNamedPolicies) {
    text += fmt::format(" and {} more", policies.size() - kNamedPolicies);
  }
  return text;
}

void LogDecisions(log::Level level, const mesh::Verdict& verdict,
                  const mesh::ConnectionFacts& facts) {
  if (verdict.dry_runs.empty() && verdict.policy == nullptr) return;
  if (!log::Enabled(level, log::kState)) return;
  const std::string source = facts.source_ip.ToString();
  const std::string destination = facts.destination.ToString();
  const auto write = [&](std::string_view message, const mesh::Policy* policy) {
    const std::string key = policy != nullptr ? KeyOf(*policy) : std::string();
    const auto fields = std::to_array<log::Field>({{"src.addr", log::Bare{source}},
                                                   {"dst.addr", log::Bare{destination}},
                                                   {"policy", std::string_view(key)}});
    log::Write(level, log::kState, message, std::span(fields).first(policy != nullptr ? 3 : 2));
  };
  for (const mesh::DryRun& dry_run : verdict.dry_runs) write(dry_run.Text(), dry_run.policy);
  if (verdict.policy != nullptr) {
    write(verdict.allowed() ? "allow policy match" : "deny policy match", verdict.policy);
  }
}

}  // namespace

Judgement Judge(const Options& options, const mesh::Snapshot& mesh, const mesh::Workload& local,
                const mesh::ConnectionFacts& facts, bool first_time) {
  const mesh::Verdict verdict = mesh::Authorize(mesh, local, facts);
  if (verdict.undecided() && options.policy_wait > Duration::zero()) {
    return {Judgement::Outcome::kUndecided, Reason::kPolicyMissing,
            fmt::format("connection closed due to policy rejection: policy {} has not arrived ({})",
                        verdict.awaited_policy, Particulars(mesh, local, facts))};
  }
  if (first_time) {
    LogDecisions(options.log_policy_decisions ? log::Level::kInfo : log::Level::kDebug, verdict,
                 facts);
  }
  if (verdict.allowed()) return {Judgement::Outcome::kAllowed};
  const Reason reason = ReasonOf(verdict, facts);
  std::string detail;
  if (verdict.policy != nullptr) detail = fmt::format("rule {}; ", verdict.rule);
  if (reason == Reason::kPlaintextToStrict) detail += "mutual TLS is required; ";
  return {Judgement::Outcome::kRefused, reason,
          fmt::format("{} ({}{})", verdict.RefusalText(), detail, Particulars(mesh, local, facts))};
}

}  // namespace culvert::proxy
