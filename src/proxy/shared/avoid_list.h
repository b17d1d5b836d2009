// The endpoints that have failed lately, which the load balancer avoids.
#pragma once

#include <cstddef>
#include <unordered_map>

#include "base/time.h"
#include "mesh/outbound.h"

namespace culvert::proxy {

class AvoidList {
 public:
  // Beyond this, a failure is forgotten at once, which costs a later connection one more attempt.
  static constexpr std::size_t kMaxEndpoints = 4096;

  void Add(const mesh::EndpointKey& endpoint, Instant until, Instant now) {
    if (until_.size() >= kMaxEndpoints) {
      std::erase_if(until_, [now](const auto& entry) { return entry.second <= now; });
    }
    if (until_.size() >= kMaxEndpoints) return;
    until_[endpoint] = until;
    last_ = std::max(last_, until);
  }

  [[nodiscard]] bool Contains(const mesh::EndpointKey& endpoint, Instant now) const {
    const auto found = until_.find(endpoint);
    return found != until_.end() && now < found->second;
  }
  [[nodiscard]] bool Empty(Instant now) const { return now >= last_; }

 private:
  std::unordered_map<mesh::EndpointKey, Instant> until_;
  Instant last_;
};

}  // namespace culvert::proxy
