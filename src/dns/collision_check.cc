#include "dns/collision_check.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "dns/names.h"

namespace culvert::dns {
namespace {

Collision CollisionIn(const Query& query, Bytes response, std::string_view cluster_domain) {
  const Header header = ReadHeader(response).value_or(Header());
  if (!header.conclusive()) return Collision::kUnknown;
  // CoreDNS's autopath walks the search list itself, and leads to the outside name by a CNAME.
  const std::optional<std::string> alias = ReadAlias(response);
  if (alias && query.name.starts_with(*alias + '.') && !IsWithin(*alias, cluster_domain)) {
    return Collision::kNone;
  }
  return DeniesName(header) ? Collision::kNone : Collision::kFound;
}

}  // namespace

CollisionCheck::CollisionCheck(Origin& origin, std::span<const std::string> names,
                               std::string_view cluster_domain, Route route, Instant deadline,
                               Callback callback)
    : cluster_domain_(cluster_domain),
      callback_(std::move(callback)),
      nothing_to_ask_(origin.loop, [this] { Complete(); }) {
  // The client does not repeat these queries, so one lost datagram must not decide the outcome.
  route.rounds = 2;
  route.round_time = kCollisionCheckTimeout / route.rounds;
  deadline = std::min(deadline, origin.loop.now() + kCollisionCheckTimeout);
  for (const std::string& name : names) {
    // One type serves both families: a name without such records still exists.
    Result<Query> made = MakeQuery(name, Family::kV4, /*edns=*/false);
    if (!made) continue;  // A search domain has made it too long to exist.
    const Query& query = queries_.emplace_back(std::move(*made));
    forwards_.emplace_back(
        origin, query, route, deadline,
        [this, &query](const Result<Message>& response) { OnResponse(query, response); });
  }
  unanswered_ = forwards_.size();
  if (unanswered_ == 0) nothing_to_ask_.Start(Duration::zero());
}

void CollisionCheck::OnResponse(const Query& query, const Result<Message>& response) {
  const Collision found =
      response ? CollisionIn(query, *response, cluster_domain_) : Collision::kUnknown;
  if (found != Collision::kNone) outcome_ = found;
  if (--unanswered_ == 0 || found == Collision::kFound) Complete();
}

void CollisionCheck::Complete() {
  forwards_.clear();
  std::exchange(callback_, nullptr)(outcome_);
}

}  // namespace culvert::dns
