// Caches resolvers' responses, unmodified, for as long as their TTLs allow.
#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "base/pinned.h"
#include "dns/wire.h"
#include "io/loop.h"

namespace culvert::dns {

// Nothing is kept longer, so a pod that has stopped asking soon costs no memory.
inline constexpr std::chrono::seconds kMaxCacheTime = std::chrono::minutes(5);

// A full cache evicts the entry that would expire soonest.
class Cache : Pinned {
 public:
  Cache(io::Loop& loop, std::size_t max_bytes);

  // Returns the response with its TTLs counted down.
  [[nodiscard]] std::optional<Message> Find(const std::string& key) const;
  // Ignores errors, truncated or malformed responses, and negative ones without an SOA.
  void Store(const std::string& key, const Message& response);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    Message response;
    Instant stored;
    Instant expiry;
  };
  using Entries = std::map<std::string, Entry>;

  void Trim();

  io::Loop& loop_;
  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  Entries entries_;
  std::multimap<Instant, Entries::iterator> by_expiry_;
  io::Timer next_expiry_;
};

}  // namespace culvert::dns
