#include "identity/manager.h"

#include <algorithm>
#include <utility>

#include "base/backoff.h"
#include "base/log.h"

namespace culvert::identity {
namespace {

constexpr Duration kFirstRetry = std::chrono::seconds(1);
constexpr Duration kLongestRetry = std::chrono::seconds(150);
// Scheduled fetches for one identity are at least this far apart, however near the expiry.
constexpr Duration kShortestWait = std::chrono::milliseconds(250);
// These are shares of the remaining lifetime. istiod back-dates a certificate, so its whole life
// would mislead.
constexpr unsigned kRenewFromPercent = 40;
constexpr unsigned kRenewByPercent = 60;
// The cap is far beyond any real certificate's lifetime, and keeps the arithmetic on times from
// overflowing.
constexpr Duration kLongestLife = std::chrono::years(10);

Duration LifeLeft(const tls::Credentials& credentials, WallTime now) {
  return std::clamp(credentials.not_after(), now, now + kLongestLife) - now;
}

}  // namespace

struct Manager::Entry {
  explicit Entry(SpiffeId id) : identity(std::move(id)) {}

  SpiffeId identity;
  std::shared_ptr<const tls::Credentials> credentials;  // The one in use, which may have expired.
  std::shared_ptr<const tls::Credentials> next;         // `install_timer` installs it.
  std::unique_ptr<control::Pending> install_timer;
  Assessment assessment;  // Of `credentials`, or else of an expired certificate that was refused.
  std::optional<Error> failure;  // The last fetch's error.
  Instant failed_at;
  Backoff backoff{kFirstRetry, kLongestRetry};

  // At any time, one of these three leads to the next certificate.
  std::optional<Priority> queued;
  std::unique_ptr<control::Pending> fetch;
  std::unique_ptr<control::Pending> timer;  // The next fetch, or the deadline of the present one.

  std::list<Entry*>::iterator place;  // It is valid only while the entry is queued.
  WallTime due_at;                    // When the next fetch's timer should fire.
  bool outdated = false;              // The source changed during the present fetch.
  std::unique_ptr<control::Pending> demand_deadline;  // It is set while a connection waits.
  std::unique_ptr<control::Pending> forget_timer;
};

Manager::Manager(control::Scheduler& scheduler, Source& source, Observer observer,
                 std::uint64_t seed)
    : scheduler_(scheduler), source_(source), observer_(std::move(observer)), random_(seed) {
  source_.Subscribe([this](const SpiffeId* identity) {
    identity != nullptr ? Renew(*identity) : RenewAll(Duration::zero());
  });
}

Manager::~Manager() { source_.Subscribe(nullptr); }

void Manager::Demand(const SpiffeId& identity) {
  Entry& entry = EntryFor(identity);
  if (HasValidCertificate(entry)) return Notify(entry, entry.credentials);
  if (entry.failure && scheduler_.Now() - entry.failed_at < kFailureHold) {
    return Notify(entry, std::unexpected(*entry.failure));
  }
  if (!entry.demand_deadline) {
    entry.demand_deadline = scheduler_.After(kFetchDeadline, [this, &entry] {
      Notify(entry, Fail("timed out waiting for a certificate"));
    });
  }
  FetchSoon(entry, Priority::kDemand);
}

void Manager::Prefetch(const SpiffeId& identity) {
  const bool is_new = !entries_.contains(identity);
  Entry& entry = EntryFor(identity);
  entry.forget_timer.reset();
  if (is_new) FetchSoon(entry, Priority::kPrefetch);
}

void Manager::Forget(const SpiffeId& identity) {
  const auto found = entries_.find(identity);
  if (found == entries_.end() || found->second->forget_timer) return;
  Entry& entry = *found->second;
  entry.forget_timer = scheduler_.After(kForgetGrace, [this, &entry] { Erase(entry); });
}

void Manager::RenewAll(Duration pace) {
  const Duration spread = pace * std::ssize(entries_);
  for (const auto& [identity, entry] : entries_) {
    if (entry->fetch) {
      entry->outdated = true;
    } else if (!entry->queued) {
      const Duration planned = entry->due_at - scheduler_.WallNow();
      FetchAfter(*entry, std::min(planned, RandomShare(spread, 0, 100, random_)));
    }
  }
}

void Manager::Renew(const SpiffeId& identity) {
  const auto found = entries_.find(identity);
  if (found == entries_.end()) return;
  Entry& entry = *found->second;
  entry.outdated = entry.fetch != nullptr;
  FetchSoon(entry, Priority::kRenewal);
}

void Manager::SetRevocations(std::shared_ptr<const tls::RevocationList> list) {
  revocations_ = std::move(list);
  for (const auto& [identity, entry] : entries_) {
    if (!HasValidCertificate(*entry)) continue;
    if (const Result<> good = CheckNotRevoked(*entry->credentials, *revocations_); !good) {
      log::Warn(log::kIdentity, "renewing our own certificate: {}", good.error().message);
      entry->assessment.works = good;
      Renew(identity);
    }
  }
}

std::vector<CertificateStatus> Manager::Certificates() const {
  std::vector<CertificateStatus> all;
  for (const auto& [identity, entry] : entries_) {
    CertificateStatus& status =
        all.emplace_back(CertificateStatus{.identity = identity, .path = entry->assessment.path});
    if (entry->failure && !HasValidCertificate(*entry)) {
      status.state = std::unexpected(*entry->failure);
    } else if (entry->credentials) {
      status.state = entry->credentials;
      status.renewal_failure = entry->failure;
      if (!entry->assessment.works) status.defect = entry->assessment.works.error();
    }
  }
  return all;
}

Manager::Entry& Manager::EntryFor(const SpiffeId& identity) {
  if (entries_.empty()) WatchWallClock();
  std::unique_ptr<Entry>& entry = entries_[identity];
  if (!entry) entry = std::make_unique<Entry>(identity);
  return *entry;
}

bool Manager::HasValidCertificate(const Entry& entry) const {
  return entry.credentials && scheduler_.WallNow() < entry.credentials->not_after();
}

void Manager::FetchSoon(Entry& entry, Priority priority) {
  if (entry.fetch || (entry.queued && *entry.queued <= priority)) return;
  Enqueue(entry, priority);
  StartFetches();
}

void Manager::Enqueue(Entry& entry, Priority priority) {
  Dequeue(entry);
  entry.timer.reset();
  std::list<Entry*>& queue = queues_.at(std::to_underlying(priority));
  entry.place = queue.insert(queue.end(), &entry);
  entry.queued = priority;
}

void Manager::Dequeue(Entry& entry) {
  if (entry.queued) queues_.at(std::to_underlying(*entry.queued)).erase(entry.place);
  entry.queued.reset();
}

void Manager::StartFetches() {
  for (std::list<Entry*>& queue : queues_) {
    while (!queue.empty() && fetches_in_flight_ < source_.max_concurrent_fetches())
      StartFetch(*queue.front());
  }
}

void Manager::StartFetch(Entry& entry) {
  Dequeue(entry);
  auto fetch = source_.Fetch(entry.identity, [this, &entry](CredentialsResult result) {
    EndFetch(entry, std::move(result));
  });
  if (!fetch) return RecordFailure(entry, std::move(fetch.error()));
  ++fetches_in_flight_;
  entry.fetch = *std::move(fetch);
  entry.timer = scheduler_.After(kFetchDeadline, [this, &entry] {
    EndFetch(entry, Fail("the certificate's issuer did not answer in time"));
  });
}

void Manager::EndFetch(Entry& entry, CredentialsResult result) {
  entry.fetch.reset();
  --fetches_in_flight_;
  if (!result) {
    RecordFailure(entry, std::move(result.error()));
  } else if (Result<> usable = Check(entry, **result); !usable) {
    RecordFailure(entry, std::move(usable.error()));
  } else {
    Accept(entry, *std::move(result));
  }
  if (std::exchange(entry.outdated, false)) Enqueue(entry, Priority::kRenewal);
  StartFetches();
}

Result<> Manager::Check(Entry& entry, const tls::Credentials& credentials) {
  if (credentials.identity() != entry.identity) {
    return Fail("the certificate is for {}", credentials.identity().uri());
  }
  if (credentials.not_after() <= scheduler_.WallNow()) {
    // Monitoring must see the expiry of a proxy that has started too late, too.
    if (!entry.credentials) entry.assessment = AssessNow(credentials);
    return Fail("the certificate has expired");
  }
  // With nothing better in hand, a doubtful certificate is worth having: an early one becomes valid
  // by itself, and peers may have other roots than ours.
  if (!HasValidCertificate(entry) || &credentials == entry.credentials.get()) return {};
  const WallTime soon = scheduler_.WallNow() + kIssuerSkew;
  if (credentials.not_before() > soon && entry.credentials->not_before() <= soon) {
    return Fail("the certificate is not valid yet");
  }
  Result<> works = AssessNow(credentials).works;
  return works || AssessNow(*entry.credentials).works ? works : Result<>();
}

Assessment Manager::AssessNow(const tls::Credentials& credentials) const {
  return Assess(credentials, revocations_.get(), scheduler_.WallNow());
}

void Manager::Reassess(Entry& entry) {
  const Result<> before = std::exchange(entry.assessment, AssessNow(*entry.credentials)).works;
  const Result<>& works = entry.assessment.works;
  if (!works && (before || before.error().message != works.error().message)) {
    log::Error(log::kIdentity, "peers with the same roots will refuse {}: {}", entry.identity.uri(),
               works.error().message);
  }
}

void Manager::Accept(Entry& entry, std::shared_ptr<const tls::Credentials> credentials) {
  const Duration life = LifeLeft(*credentials, scheduler_.WallNow());
  entry.failure.reset();
  entry.backoff.Reset();
  FetchAfter(entry, std::max(RandomShare(life, kRenewFromPercent, kRenewByPercent, random_),
                             kShortestWait));
  if (HasValidCertificate(entry) &&
      !credentials->anchors()->HoldsAllOf(*entry.credentials->anchors())) {
    return InstallAfterNotice(entry, std::move(credentials));
  }
  Install(entry, std::move(credentials));
}

// A later certificate takes the place of one that waits, and does not prolong the wait.
void Manager::InstallAfterNotice(Entry& entry,
                                 std::shared_ptr<const tls::Credentials> credentials) {
  entry.next = std::move(credentials);
  if (observer_.on_roots_expected)
    observer_.on_roots_expected(entry.identity, entry.next->anchors());
  if (entry.install_timer) return;
  const Duration wait =
      std::min(kRootRemovalNotice, LifeLeft(*entry.credentials, scheduler_.WallNow()) / 2);
  entry.install_timer = scheduler_.After(wait, [this, &entry] { Install(entry, entry.next); });
}

void Manager::Install(Entry& entry, std::shared_ptr<const tls::Credentials> credentials) {
  entry.next.reset();
  entry.install_timer.reset();
  // A source that renews by itself answers with what it has until then.
  if (credentials == entry.credentials && !entry.demand_deadline) return;
  ++stats_.fetches_succeeded;
  entry.credentials = std::move(credentials);
  const Duration life = LifeLeft(*entry.credentials, scheduler_.WallNow());
  log::Debug(log::kIdentity, "certificate for {} is valid for {} s", entry.identity.uri(),
             std::chrono::duration_cast<std::chrono::seconds>(life).count());
  Reassess(entry);
  expiry_log_.Announce(entry.assessment.path, scheduler_.WallNow());
  Notify(entry, entry.credentials);
}

void Manager::RecordFailure(Entry& entry, Error error) {
  ++stats_.fetches_failed;
  const bool is_renewal = HasValidCertificate(entry);
  log::Warn(log::kIdentity, "cannot {} the certificate for {}: {}", is_renewal ? "renew" : "get",
            entry.identity.uri(), error.message);
  entry.failure = std::move(error);
  entry.failed_at = scheduler_.Now();
  const Duration wait = entry.backoff.NextWithJitter(random_);
  if (!is_renewal) {
    FetchAfter(entry, wait);
    return Notify(entry, std::unexpected(*entry.failure));
  }
  ++stats_.renewals_failed;
  // Retries close up towards the expiry, to catch an issuer that returns at the last moment.
  const Duration left = LifeLeft(*entry.credentials, scheduler_.WallNow());
  FetchAfter(entry, std::max(std::min(wait, RandomShare(left, 20, 30, random_)), kShortestWait));
}

void Manager::FetchAfter(Entry& entry, Duration delay) {
  entry.due_at = scheduler_.WallNow() + delay;
  entry.timer = scheduler_.After(delay, [this, &entry] { FetchSoon(entry, Priority::kRenewal); });
}

void Manager::Notify(Entry& entry, const CredentialsResult& result) {
  entry.demand_deadline.reset();
  observer_.on_update(entry.identity, result);
}

void Manager::Erase(Entry& entry) {
  if (entry.demand_deadline) Notify(entry, Fail("no workload on this node has the identity"));
  Dequeue(entry);
  if (entry.fetch) --fetches_in_flight_;
  const SpiffeId identity = entry.identity;
  entries_.erase(identity);
  if (entries_.empty()) wall_clock_timer_.reset();
  source_.Release(identity);
  observer_.on_forget(identity);
  StartFetches();
}

void Manager::WatchWallClock() {
  wall_clock_timer_ = scheduler_.After(kWallClockCheck, [this] {
    const WallTime now = scheduler_.WallNow();
    for (const auto& [identity, entry] : entries_) {
      if (entry->due_at <= now) FetchSoon(*entry, Priority::kRenewal);
      const Assessment& last = entry->assessment;
      const auto has_expired = [now](const Validity& each) { return each.not_after <= now; };
      if (HasValidCertificate(*entry) &&
          (!last.works || std::ranges::any_of(last.path, has_expired))) {
        Reassess(*entry);
      }
      expiry_log_.Announce(entry->assessment.path, now);
    }
    WatchWallClock();
  });
}

}  // namespace culvert::identity
