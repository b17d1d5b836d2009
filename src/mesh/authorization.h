// Whether a local workload's policies admit a connection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "mesh/model.h"
#include "mesh/policy.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// All that policies see of a connection. Keep it to judge the connection again.
struct ConnectionFacts {
  IpAddress source_ip;
  const SpiffeId* source_identity = nullptr;  // Null for plaintext.
  SocketAddress destination;
};

// What a dry-run policy would have done.
struct DryRun {
  enum class Outcome : std::uint8_t { kDenyMatched, kAllowMatched, kNoAllowMatched };

  Outcome outcome = Outcome::kNoAllowMatched;
  const Policy* policy = nullptr;  // Null for kNoAllowMatched.

  // The log message, such as "dry-run: deny policy match".
  [[nodiscard]] std::string_view Text() const;
};

// Points into the snapshot: copy what must outlive it.
struct Verdict {
  enum class Reason : std::uint8_t {
    kNoAllowPolicies,
    kAllowMatched,
    kDenyMatched,
    kNoAllowMatched,
  };

  Reason reason = Reason::kNoAllowMatched;
  const Policy* policy = nullptr;  // The one that matched, if one did,
  std::size_t rule = 0;            // ... and the index of its first matching rule.
  std::vector<DryRun> dry_runs;
  // Policies that the workload names and the snapshot lacks. They were skipped.
  std::vector<std::string_view> missing_policies;
  // The first of them that could change this verdict, or empty.
  std::string_view awaited_policy;

  [[nodiscard]] bool allowed() const {
    return reason == Reason::kNoAllowPolicies || reason == Reason::kAllowMatched;
  }
  // Whether the verdict may change when a missing policy arrives; allowed() is then only what the
  // others say. Nothing overturns a DENY, and a policy that Istio makes from a PeerAuthentication
  // can only deny plaintext.
  [[nodiscard]] bool undecided() const { return !awaited_policy.empty(); }
  // For a refusal, or for giving up while undecided: "connection closed due to policy rejection:
  // ...".
  [[nodiscard]] std::string RefusalText() const;
};

// Allocates only for dry runs and missing policies.
[[nodiscard]] Verdict Authorize(const Snapshot& mesh, const Workload& local,
                                const ConnectionFacts& connection);

// For a pod whose record has not been seen: one that has only its namespace, and
// names the ALLOW policies that might select the pod and admit the connection, so Authorize()
// refuses only what every possible record would.
[[nodiscard]] Workload LenientStandIn(const Snapshot& mesh, std::string_view ns,
                                      const ConnectionFacts& connection);

// The policies that Authorize() considers, dry runs included, by key: to explain a refusal.
[[nodiscard]] std::vector<const Policy*> ApplicablePolicies(const Snapshot& mesh,
                                                            const Workload& local);

// The index of the first of the policy's rules that the connection matches.
[[nodiscard]] std::optional<std::size_t> MatchingRule(const Policy& policy,
                                                      const ConnectionFacts& connection);

}  // namespace culvert::mesh
