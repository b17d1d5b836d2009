// Decides whether a local workload's policies allow a connection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/failure.h"
#include "base/spiffe_id.h"
#include "mesh/model.h"
#include "mesh/policy.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// This is all that policies see of a connection. Keep it to authorize the connection again.
struct ConnectionFacts {
  IpAddress source_ip;
  const SpiffeId* source_identity = nullptr;  // Null for plaintext.
  SocketAddress destination;
};

// Records what a dry-run policy would have done.
struct DryRun {
  enum class Outcome : std::uint8_t { kDenyMatched, kAllowMatched, kNoAllowMatched };

  Outcome outcome = Outcome::kNoAllowMatched;
  const Policy* policy = nullptr;  // Null for kNoAllowMatched.

  // Returns the log message, such as "dry-run: deny policy match".
  [[nodiscard]] std::string_view Text() const;
};

// A verdict points into the snapshot, so copy what must outlive it.
struct Verdict {
  enum class Reason : std::uint8_t {
    kNoAllowPolicies,
    kAllowMatched,
    kDenyMatched,
    kNoAllowMatched,
  };

  Reason reason = Reason::kNoAllowMatched;
  const Policy* policy = nullptr;  // The policy that matched, or null.
  std::size_t rule = 0;            // The index of its first matching rule.
  std::vector<DryRun> dry_runs;
  // The workload names these policies and the snapshot lacks them, so they were skipped.
  std::vector<std::string_view> missing_policies;
  // The first missing policy that could change this verdict, or empty.
  std::string_view awaited_policy;

  [[nodiscard]] bool allowed() const {
    return reason == Reason::kNoAllowPolicies || reason == Reason::kAllowMatched;
  }
  // Returns whether the verdict may change when a missing policy arrives; allowed() is then only
  // what the others say. Nothing overturns a DENY, and a policy that Istio makes from a
  // PeerAuthentication can only deny plaintext.
  [[nodiscard]] bool undecided() const { return !awaited_policy.empty(); }
  // Returns the log text for a denial, or for a timeout while undecided: "connection closed due to
  // policy rejection: ...".
  [[nodiscard]] std::string RefusalText() const;
};

// Describes a verdict that denies the connection, or that is still undecided when the wait ends.
[[nodiscard]] Failure DenialOf(const Verdict& verdict, const ConnectionFacts& connection);

// Evaluates the workload's policies. It allocates only for dry runs and missing policies.
[[nodiscard]] Verdict Authorize(const Snapshot& mesh, const Workload& local,
                                const ConnectionFacts& connection);

// Returns a placeholder for a pod whose record has not arrived. It has only the namespace, and
// names the ALLOW policies that might select the pod and allow the connection, so Authorize()
// denies only what it would deny for every possible record.
[[nodiscard]] Workload PermissivePlaceholder(const Snapshot& mesh, std::string_view ns,
                                             const ConnectionFacts& connection);

// Returns the policies that Authorize() considers, dry runs included, sorted by key. They help to
// explain a denial.
[[nodiscard]] std::vector<const Policy*> ApplicablePolicies(const Snapshot& mesh,
                                                            const Workload& local);

// Returns true only if Authorize() gives `local` the same verdicts in both snapshots of one Store.
// It costs a step for each policy that applies, however long the policy is.
[[nodiscard]] bool SamePoliciesApply(const Snapshot& one, const Snapshot& other,
                                     const Workload& local);

// Returns the index of the first of the policy's rules that the connection matches.
[[nodiscard]] std::optional<std::size_t> MatchingRule(const Policy& policy,
                                                      const ConnectionFacts& connection);

}  // namespace culvert::mesh
