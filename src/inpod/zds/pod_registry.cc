#include "inpod/zds/pod_registry.h"

#include <memory>
#include <utility>
#include <vector>

#include "base/log.h"

namespace culvert::inpod {
namespace {

std::string Describe(const Pod& pod) {
  return fmt::format("pod {}/{} (uid {})", pod.ns(), pod.name(), pod.uid());
}

// Rejects an add that no retry could fix.
Result<> CheckAdd(const PodInfo& info, const UniqueFd& netns) {
  if (info.uid.empty()) return Fail("the add has no uid");
  if (info.name.empty() || info.ns.empty()) return Fail("the add has no workload_info");
  if (!IsNetworkNamespace(netns.get())) return Fail("its descriptor is not a network namespace");
  return {};
}

}  // namespace

void PodRegistry::BeginSnapshot() {
  in_snapshot_ = snapshot_trusted_ = true;
  for (auto& [uid, entry] : entries_) entry.listed = false;
}

Result<> PodRegistry::Apply(ZdsRequest request) {
  using Kind = ZdsRequest::Kind;
  if (request.kind == Kind::kAdd) return Add(std::move(request.pod), std::move(request.netns));
  const std::string& uid = request.pod.uid;
  if (request.kind == Kind::kDelete) {
    const auto it = entries_.find(uid);
    const bool running = it != entries_.end() && !it->second.failure;
    // The rest of the snapshot may yet add it again.
    if (in_snapshot_ && running && snapshot_trusted_) {
      it->second.listed = false;
      it->second.deleted = true;
    } else {
      Remove(uid);
    }
    return {};
  }
  if (!in_snapshot_) {
    const std::string_view what = request.kind == Kind::kKeep ? "keep" : "snapshot_sent";
    log::Warn(log::kInpod, "ignoring a {} from the node agent after its snapshot", what);
    return Fail("{} after the snapshot", what);
  }
  if (request.kind == Kind::kKeep) {
    MarkListed(uid);
  } else {
    EndSnapshot();
  }
  return {};
}

Result<> PodRegistry::Add(PodInfo info, UniqueFd netns) {
  // Even a bad add says that the pod exists.
  MarkListed(info.uid);
  const Result<> valid = CheckAdd(info, netns);
  auto pod = std::make_shared<const Pod>(std::move(info), std::move(netns), mark_);
  if (!valid) {
    log::Warn(log::kInpod, "cannot serve {}: {}", Describe(*pod), valid.error().message);
    return FailWith(Describe(*pod), valid.error());
  }
  if (const auto it = entries_.find(pod->uid()); it != entries_.end()) {
    if (!it->second.failure && it->second.pod->HasNamespace(pod->namespace_fd())) return {};
    Remove(pod->uid());
  }
  return Start(entries_[pod->uid()] = {.pod = pod});
}

bool PodRegistry::Inherit(PodInfo info, UniqueFd netns) {
  if (entries_.contains(info.uid)) return false;
  static_cast<void>(Add(std::move(info), std::move(netns)));  // It logs a failure.
  return true;
}

Result<> PodRegistry::Start(Entry& entry) {
  const Result<> started = host_.Start(entry.pod);
  if (started) {
    entry.failure.reset();
    ++started_;
    log::Info(log::kInpod, "serving {}", Describe(*entry.pod));
    return {};
  }
  const std::string& cause = started.error().message;
  if (std::exchange(entry.failure, cause) != cause) {
    log::Warn(log::kInpod, "cannot serve {} yet, and will retry: {}", Describe(*entry.pod), cause);
  }
  return FailWith(Describe(*entry.pod), started.error());
}

void PodRegistry::RetryPending() {
  for (auto& [uid, entry] : entries_) {
    if (entry.failure) static_cast<void>(Start(entry));  // The entry records the outcome.
  }
}

void PodRegistry::MarkListed(const std::string& uid) {
  const auto it = entries_.find(uid);
  if (it == entries_.end()) return;
  it->second.listed = true;
  it->second.deleted = false;
}

void PodRegistry::Remove(const std::string& uid) {
  const auto node = entries_.extract(uid);
  if (!node || node.mapped().failure) return;
  log::Info(log::kInpod, "no longer serving {}", Describe(*node.mapped().pod));
  ++stopping_;
  host_.Stop(node.key(), [this] {
    ++stopped_;
    if (--stopping_ == 0 && on_settled_) std::exchange(on_settled_, nullptr)();
  });
}

void PodRegistry::EndSnapshot() {
  in_snapshot_ = false;
  std::vector<std::string> gone;
  std::size_t spared = 0;
  for (const auto& [uid, entry] : entries_) {
    if (entry.listed) continue;
    if (snapshot_trusted_ || entry.deleted) {
      gone.push_back(uid);
    } else {
      ++spared;
    }
  }
  for (const std::string& uid : gone) Remove(uid);
  if (spared > 0) {
    log::Warn(log::kInpod, "keeping {} pods that an unreadable snapshot entry may have named",
              spared);
  }
}

void PodRegistry::WhenSettled(PodHost::Done done) {
  on_settled_ = std::move(done);
  if (stopping_ == 0 && on_settled_) std::exchange(on_settled_, nullptr)();
}

PodRegistry::Stats PodRegistry::stats() const {
  Stats stats{.started = started_, .stopped = stopped_};
  for (const auto& [uid, entry] : entries_) ++(entry.failure ? stats.pending : stats.active);
  return stats;
}

}  // namespace culvert::inpod
