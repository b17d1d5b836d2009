// Keeps a valid certificate for each identity in use.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/pinned.h"
#include "base/random.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "control/scheduler.h"
#include "identity/own_certificate.h"
#include "identity/source.h"

namespace culvert::identity {

// The timeout applies to a fetch, and to the answer to a demand. A hung call must give up its slot.
inline constexpr Duration kFetchDeadline = std::chrono::seconds(10);
// For this long after a failure, demands fail without a fetch, so that traffic cannot hammer the
// CA.
inline constexpr Duration kFailureHold = std::chrono::seconds(1);
// The grace period outlasts a pod's restart, and a terminating pod's last connections.
inline constexpr Duration kForgetGrace = std::chrono::seconds(60);
// Timers follow the monotonic clock, so a step of the wall clock is looked for this often.
inline constexpr Duration kWallClockCheck = std::chrono::seconds(5);
// A certificate that comes without one of the present roots is put to use after this long. Tunnels
// under that root retire gracefully meanwhile: not every client repeats a request that is refused.
inline constexpr Duration kRootRemovalNotice = std::chrono::seconds(2);

// The callbacks run on the control thread, perhaps from within Demand(). They must not call the
// manager.
struct Observer {
  // Reports a new certificate, the answer to a demand, or a failure that leaves no valid
  // certificate.
  std::move_only_function<void(const SpiffeId&, const CredentialsResult&)> on_update;
  std::move_only_function<void(const SpiffeId&)> on_forget;
  // This optional callback announces roots that lack one of the present ones. They take effect
  // within kRootRemovalNotice.
  std::move_only_function<void(const SpiffeId&, const tls::RootsPtr&)> on_roots_expected;
};

struct CertificateStatus {
  SpiffeId identity;
  std::optional<CredentialsResult> state;  // It is empty until the first fetch has ended.
  // The last leaf that was held, even if it has expired, and then the CAs that it depends on.
  std::vector<Validity> path;
  std::optional<Error> defect;           // Why peers would refuse the certificate in use.
  std::optional<Error> renewal_failure;  // Why no other certificate has replaced it.
};

struct Stats {
  std::uint64_t fetches_succeeded = 0;
  std::uint64_t fetches_failed = 0;   // This includes renewals.
  std::uint64_t renewals_failed = 0;  // Failures while a valid certificate was still held.
};

// Only the control thread uses the manager. `scheduler` and `source` must outlive it.
class Manager : Pinned {
 public:
  // `seed` drives the jitter, so it must differ between nodes.
  Manager(control::Scheduler& scheduler, Source& source, Observer observer, std::uint64_t seed);
  ~Manager();

  // Call this when a connection waits for a certificate. `on_update` follows within kFetchDeadline,
  // and at once if there is a valid certificate or a failure younger than kFailureHold.
  void Demand(const SpiffeId& identity);
  // Call this when a workload on this node has the identity. It is cheap to repeat, and undoes
  // Forget().
  void Prefetch(const SpiffeId& identity);
  // Call this when the last such workload has gone. It takes effect after kForgetGrace.
  void Forget(const SpiffeId& identity);

  // Renews every certificate, as when the roots have changed: on average one each `pace`.
  void RenewAll(Duration pace);
  // Renews one now, if the identity is known.
  void Renew(const SpiffeId& identity);

  // Renews the certificates that are on the list, and judges later ones by it.
  void SetRevocations(std::shared_ptr<const tls::RevocationList> list);

  [[nodiscard]] Assessment AssessNow(const tls::Credentials& credentials) const;

  // The result is sorted by identity.
  [[nodiscard]] std::vector<CertificateStatus> Certificates() const;
  [[nodiscard]] const Stats& stats() const { return stats_; }

 private:
  struct Entry;
  enum class Priority : std::uint8_t { kDemand, kPrefetch, kRenewal };

  Entry& EntryFor(const SpiffeId& identity);
  [[nodiscard]] bool HasValidCertificate(const Entry& entry) const;
  void Enqueue(Entry& entry, Priority priority);
  void FetchSoon(Entry& entry, Priority priority);
  void Dequeue(Entry& entry);
  void StartFetches();
  void StartFetch(Entry& entry);
  void EndFetch(Entry& entry, CredentialsResult result);
  [[nodiscard]] Result<> Check(Entry& entry, const tls::Credentials& credentials);
  void Reassess(Entry& entry);
  void Accept(Entry& entry, std::shared_ptr<const tls::Credentials> credentials);
  void InstallAfterNotice(Entry& entry, std::shared_ptr<const tls::Credentials> credentials);
  void Install(Entry& entry, std::shared_ptr<const tls::Credentials> credentials);
  void RecordFailure(Entry& entry, Error error);
  void FetchAfter(Entry& entry, Duration delay);
  void Notify(Entry& entry, const CredentialsResult& result);
  void Erase(Entry& entry);
  void WatchWallClock();

  control::Scheduler& scheduler_;
  Source& source_;
  Observer observer_;
  Random random_;
  Stats stats_;
  std::shared_ptr<const tls::RevocationList> revocations_;
  ExpiryLog expiry_log_;
  std::map<SpiffeId, std::unique_ptr<Entry>> entries_;
  std::array<std::list<Entry*>, 3> queues_;  // The index is a Priority.
  std::size_t fetches_in_flight_ = 0;
  std::unique_ptr<control::Pending> wall_clock_timer_;
};

}  // namespace culvert::identity
