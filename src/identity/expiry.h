// When the certificates that a workload depends on expire, and when to say so.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/time.h"

namespace culvert::identity {

enum class CertificateKind : std::uint8_t { kLeaf, kIntermediate, kRoot };

[[nodiscard]] std::string_view KindName(CertificateKind kind);

struct Validity {
  CertificateKind kind = CertificateKind::kLeaf;
  std::string name;
  WallTime not_before;
  WallTime not_after;

  [[nodiscard]] std::chrono::seconds lifetime() const;
};

// Returns a sentence once a leaf is in the last quarter of its lifetime, or a CA in the last tenth.
// An automatic renewal comes before either. deploy/monitoring/alerts.yaml has the same shares.
[[nodiscard]] std::optional<std::string> ExpiryNotice(const Validity& validity, WallTime now);

// Logs each notice daily, and more often as the time left halves. Identities that share a CA share
// its notices.
class ExpiryLog {
 public:
  void Announce(std::span<const Validity> path, WallTime now);
  // Returns whether it is time for the certificate's notice, and if so counts it as given.
  [[nodiscard]] bool IsDue(const Validity& validity, WallTime now);

 private:
  std::map<std::pair<std::string, WallTime>, WallTime> silent_until_;  // By name and expiry.
};

}  // namespace culvert::identity
