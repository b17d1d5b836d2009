#include "app/pod_listeners.h"

#include <utility>

#include "inpod/steering.h"

namespace culvert::app {

Result<> PodListeners::Add(const inpod::PodPtr& pod, inpod::Listeners listeners, bool inherited) {
  Result<inpod::Listeners> theirs = listeners.Duplicate();
  if (!theirs) return std::unexpected(theirs.error());
  workers_.AddPod(pod, listeners.transparent);
  Entry& entry =
      entries_[pod->uid()] = {.pod = pod, .ours = std::move(listeners), .lent = inherited};
  if (inherited && standing_by_) {
    entry.withheld = std::move(*theirs);
  } else {
    workers_.Listen(pod, std::move(*theirs));
  }
  return {};
}

void PodListeners::StopStandingBy() {
  standing_by_ = false;
  for (auto& [uid, entry] : entries_) {
    if (entry.withheld) workers_.Listen(entry.pod, std::move(*entry.withheld));
    entry.withheld.reset();
  }
}

std::vector<int> PodListeners::Of(const std::string& uid) const {
  const auto found = entries_.find(uid);
  return found == entries_.end() || closing_ ? std::vector<int>() : found->second.ours.All();
}

void PodListeners::NoteLent(const std::string& uid) {
  if (const auto found = entries_.find(uid); found != entries_.end()) found->second.lent = true;
}

void PodListeners::Yield(const std::string& uid) {
  if (!closing_ && entries_.erase(uid) > 0) workers_.StopAccepting(uid);
}

bool PodListeners::SteerAway(const std::string& except_uid, bool spare_lent) {
  closing_ = true;
  // This process never accepted on the withheld listeners, so it leaves them alone.
  std::erase_if(entries_, [](const auto& entry) { return entry.second.withheld.has_value(); });
  bool any = false;
  for (auto& [uid, entry] : entries_) {
    if (uid == except_uid || (spare_lent && entry.lent)) continue;
    any = entry.steered = true;
    for (const int listener : entry.ours.All()) inpod::SteerAway(listener);
  }
  return any;
}

void PodListeners::Close() {
  while (!entries_.empty()) {
    const auto node = entries_.extract(entries_.begin());
    const Entry& entry = node.mapped();
    if (!entry.steered) continue;
    for (const int listener : entry.ours.All()) inpod::StopSteering(listener, entry.lent);
  }
}

}  // namespace culvert::app
