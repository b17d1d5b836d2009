// Asks a resolver whether the cluster has any of the names that a record of the mesh would hide.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <span>
#include <string>
#include <string_view>

#include "base/pinned.h"
#include "dns/forward.h"

namespace culvert::dns {

// The timeout is well within the 5 s after which a stub resolver asks again.
inline constexpr Duration kCollisionCheckTimeout = std::chrono::seconds(2);

enum class Collision : std::uint8_t { kNone, kFound, kUnknown };

// Destroying a check cancels it. The origin and `cluster_domain` must outlive it.
class CollisionCheck : Pinned {
 public:
  // The callback runs once, from the loop, and may destroy the check.
  using Callback = std::move_only_function<void(Collision)>;

  CollisionCheck(Origin& origin, std::span<const std::string> names,
                 std::string_view cluster_domain, Route route, Instant deadline, Callback callback);

 private:
  void OnResponse(const Query& query, const Result<Message>& response);
  void Complete();

  std::string_view cluster_domain_;
  Callback callback_;
  std::list<Query> queries_;
  std::list<Forward> forwards_;
  std::size_t unanswered_ = 0;
  Collision outcome_ = Collision::kNone;
  io::Timer nothing_to_ask_;
};

}  // namespace culvert::dns
