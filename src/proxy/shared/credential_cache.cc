#include "proxy/shared/credential_cache.h"

namespace culvert::proxy {

Result<CredentialsPtr> CredentialCache::Find(const SpiffeId& identity, WallTime now) const {
  const auto found = entries_.find(identity);
  if (found == entries_.end()) return nullptr;
  const Entry& entry = found->second;
  if (entry.credentials && now < entry.credentials->not_after()) return entry.credentials;
  if (entry.failure) return std::unexpected(*entry.failure);
  return nullptr;
}

WaitList& CredentialCache::Demand(const SpiffeId& identity) {
  WaitList& waiters = entries_[identity].waiters;
  if (waiters.empty()) demand_(identity);
  return waiters;
}

void CredentialCache::Set(const SpiffeId& identity, const Result<CredentialsPtr>& credentials,
                          WallTime now) {
  Entry& entry = entries_[identity];
  if (!credentials) {
    entry.failure = credentials.error();
  } else if (now >= (*credentials)->not_after()) {
    entry.failure = Error{fmt::format("the certificate of {} has expired", identity.uri())};
  } else {
    entry.credentials = *credentials;
  }
  Waiter::WakeAll(entry.waiters);
  entry.failure.reset();
}

void CredentialCache::Forget(const SpiffeId& identity) {
  const auto found = entries_.find(identity);
  if (found == entries_.end()) return;
  WaitList waiters;
  waiters.swap(found->second.waiters);
  entries_.erase(found);
  Waiter::WakeAll(waiters);  // The waiters will ask again.
}

}  // namespace culvert::proxy
