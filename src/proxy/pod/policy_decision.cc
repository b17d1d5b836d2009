#include "proxy/pod/policy_decision.h"

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "base/log.h"

namespace culvert::proxy {
namespace {

// This keeps a refusal to one readable line. /explain lists every policy.
constexpr std::size_t kNamedPolicies = 8;

std::string DescribePeerAndPolicies(const mesh::Snapshot& mesh, const mesh::Workload& local,
                                    const mesh::ConnectionFacts& facts) {
  std::string text = facts.source_identity != nullptr
                         ? fmt::format("peer {}", facts.source_identity->uri())
                         : std::string("plaintext peer with no identity");
  text += "; policies considered:";
  const std::vector<const mesh::Policy*> policies = mesh::ApplicablePolicies(mesh, local);
  for (std::size_t i = 0; i < policies.size() && i < kNamedPolicies; ++i) {
    text.append(i == 0 ? " " : ", ").append(policies[i]->Key());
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
    const std::string key = policy != nullptr ? policy->Key() : std::string();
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

PolicyDecision ApplyPolicies(const Options& options, const mesh::Snapshot& mesh,
                             const mesh::Workload& local, const mesh::ConnectionFacts& facts,
                             bool first_time) {
  mesh::Verdict verdict = mesh::Authorize(mesh, local, facts);
  // Without a wait, the policies that have arrived decide.
  if (options.policy_wait == Duration::zero()) verdict.awaited_policy = {};
  const bool undecided = verdict.undecided();
  if (first_time && !undecided) {
    LogDecisions(options.log_policy_decisions ? log::Level::kInfo : log::Level::kDebug, verdict,
                 facts);
  }
  if (!undecided && verdict.allowed()) return {PolicyDecision::Outcome::kAllowed};
  Failure failure = mesh::DenialOf(verdict, facts);
  std::string detail;
  if (!undecided && verdict.policy != nullptr) detail = fmt::format("rule {}; ", verdict.rule);
  if (failure.reason == Reason::kPlaintextToStrict) detail += "mutual TLS is required; ";
  failure.message += fmt::format(" ({}{})", detail, DescribePeerAndPolicies(mesh, local, facts));
  return {undecided ? PolicyDecision::Outcome::kUndecided : PolicyDecision::Outcome::kDenied,
          std::move(failure)};
}

}  // namespace culvert::proxy
