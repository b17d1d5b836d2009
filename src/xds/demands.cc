#include "xds/demands.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/log.h"
#include "xds/stats.h"

namespace culvert::xds {

void Demands::Add(const std::string& name, Done done) {
  // A peer can choose the name, in its CONNECT request.
  if (name.empty() || name == "*" || !CanEcho(name)) return;
  const auto [entry, is_new] = waiting_.try_emplace(name);
  entry->second.waiters.push_back(std::move(done));
  if (!is_new) return;
  entry->second.deadline = scheduler_.After(kDemandDeadline, [this, name] { Expire(name); });
  send_({.type_url = kAddressType, .subscribe = {name}});
}

void Demands::Narrow(Request& first) const {
  // An empty list would mean everything.
  first.subscribe = {"*"};
  first.unsubscribe = {"*"};
  for (const auto& [name, waiting] : waiting_) first.subscribe.push_back(name);
}

void Demands::OnResource(const Resource& resource, bool held) {
  const bool by_name = Answer(resource.name, held);
  if (by_name && !held) changes_.unsubscribe.emplace_back(resource.name);
  bool by_alias = false;
  for (const std::string_view alias : resource.aliases) {
    if (!Answer(alias, held)) continue;
    changes_.unsubscribe.emplace_back(alias);
    by_alias = true;
  }
  if (by_alias && !by_name && held) changes_.subscribe.emplace_back(resource.name);
}

void Demands::OnRemoval(std::string_view name, bool was_held) {
  if (Answer(name, /*usable=*/true) || was_held) changes_.unsubscribe.emplace_back(name);
}

void Demands::OnPublished() {
  Request changes = std::exchange(changes_, {});
  changes.type_url = kAddressType;
  if (!changes.unsubscribe.empty()) send_(changes);
  for (Done& done : std::exchange(answered_, {})) done();
}

bool Demands::Answer(std::string_view name, bool usable) {
  const auto found = waiting_.find(name);
  if (found == waiting_.end()) return false;
  if (usable) std::ranges::move(found->second.waiters, std::back_inserter(answered_));
  waiting_.erase(found);
  return true;
}

void Demands::Expire(const std::string& name) {
  log::Debug(log::kXds, "no answer for {} in time", name);
  send_({.type_url = kAddressType, .unsubscribe = {name}});
  waiting_.erase(name);
}

}  // namespace culvert::xds
