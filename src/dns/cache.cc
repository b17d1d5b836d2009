#include "dns/cache.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "base/cursor.h"

namespace culvert::dns {
namespace {

// An entry also takes two tree nodes and the allocator's overhead.
constexpr std::size_t kEntryOverheadBytes = 208;
// The limit keeps one large response from evicting everything else.
constexpr std::size_t kMaxCachedResponseBytes = 8 * kKiB;
// The smallest SOA has two names of one byte each, and five numbers.
constexpr std::size_t kSmallestSoaBytes = 22;

std::size_t Cost(const std::string& key, const Message& response) {
  return key.size() + response.size() + kEntryOverheadBytes;
}

// Returns zero if the response must not be cached.
std::chrono::seconds Lifetime(Bytes response) {
  const std::optional<Outline> outline = ReadOutline(response);
  if (!outline || !outline->whole || outline->header.truncated()) return {};
  if (!outline->header.conclusive()) return {};
  bool keep = outline->header.rcode() == Rcode::kNoError && outline->header.answers > 0;
  std::uint32_t ttl = kMaxCacheTime.count();
  for (const Record& record : outline->records) {
    if (record.type == kTypeOpt) {
      if (record.ttl >> 24U != 0) return {};  // An extended error code.
      continue;
    }
    if (record.ttl > std::numeric_limits<std::int32_t>::max()) return {};  // RFC 2181, 8.
    ttl = std::min(ttl, record.ttl);
    if (record.type == kTypeSoa && record.section == Section::kAuthority &&
        record.end - record.data_begin >= kSmallestSoaBytes) {
      keep = true;
      ttl = std::min(ttl, Cursor(response.first(record.end).last(4)).TakeU32().value_or(0));
    }
  }
  return std::chrono::seconds(keep ? ttl : 0);
}

}  // namespace

Cache::Cache(io::Loop& loop, std::size_t max_bytes)
    : loop_(loop), max_bytes_(max_bytes), next_expiry_(loop, [this] { Trim(); }) {}

std::optional<Message> Cache::Find(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.expiry <= loop_.now()) return std::nullopt;
  Message response = found->second.response;
  const auto age = std::chrono::floor<std::chrono::seconds>(loop_.now() - found->second.stored);
  Age(response, static_cast<std::uint32_t>(age.count()));
  return response;
}

void Cache::Store(const std::string& key, const Message& response) {
  if (response.size() > kMaxCachedResponseBytes) return;
  const Instant expiry = loop_.now() + Lifetime(response);
  if (expiry == loop_.now()) return;
  const auto [entry, added] = entries_.try_emplace(key, Entry{response, loop_.now(), expiry});
  if (!added) return;
  by_expiry_.emplace(expiry, entry);
  bytes_ += Cost(key, response);
  Trim();
}

void Cache::Trim() {
  while (!by_expiry_.empty()) {
    const auto [expiry, entry] = *by_expiry_.begin();
    if (expiry > loop_.now() && bytes_ <= max_bytes_) return next_expiry_.StartAt(expiry);
    bytes_ -= Cost(entry->first, entry->second.response);
    entries_.erase(entry);
    by_expiry_.erase(by_expiry_.begin());
  }
}

}  // namespace culvert::dns
