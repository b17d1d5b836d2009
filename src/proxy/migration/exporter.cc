#include "proxy/migration/exporter.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace culvert::proxy {
namespace {

// A weight of one is an idle connection. A batch this heavy is frozen for a few milliseconds.
constexpr std::size_t kBatchWeight = 100;
// A batch takes several turns whatever its size, so a worker with long turns moves more at once.
constexpr Duration kTurnTimePerWeight = std::chrono::microseconds(100);
constexpr std::size_t kHeaviestBatch = 2'000;
// A heavier group, which holds some 256 MiB, waits until its queues are shorter.
constexpr std::size_t kHeaviestGroup = 16'000;
// A group that does not quiesce in this time is left for another pass.
constexpr Duration kQuiesceTimeout = std::chrono::milliseconds(5);
constexpr Duration kPollInterval = std::chrono::microseconds(100);
// However slow the turns are, cancelling, dialling an application and flushing take a few.
constexpr unsigned kFewestPolls = 8;

}  // namespace

void Exporter::AddPod(ServedPod& pod, bool may_move, PassCounts& counts) {
  const auto queue = [&](io::Movable& movable) {
    if (!may_move || !movable.IsRoot() || movable.tracked()) return;
    ++counts.candidates;
    PendingExports one;
    const std::size_t weight = one.emplace_back(pod.pod()->uid(), movable).Weight();
    if (weight <= kHeaviestGroup) queued_[weight].splice(queued_[weight].end(), one);
  };
  for (Flow& flow : pod.flows()) {
    if (io::Movable* movable = flow.movable()) {
      counts.connections += movable->MeasureLoad().connections;
      queue(*movable);
    } else if (may_move) {
      ++counts.in_setup;
    }
  }
  pod.pool().ForEachTunnel(
      [&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) { queue(tunnel); });
}

void Exporter::Collect(Collected done) {
  done_ = std::move(done);
  BeginBatch();
}

void Exporter::BeginBatch() {
  if (queued_.empty()) return std::exchange(done_, nullptr)({});
  const std::size_t limit = std::clamp(static_cast<std::size_t>(turn_time_ / kTurnTimePerWeight),
                                       kBatchWeight, kHeaviestBatch);
  for (std::size_t weight = 0; !queued_.empty();) {
    PendingExports& lightest = queued_.begin()->second;
    weight += lightest.front().Weight();
    if (weight > limit && !batch_.empty()) break;
    batch_.splice(batch_.end(), lightest, lightest.begin());
    if (lightest.empty()) queued_.erase(queued_.begin());
  }
  polls_ = 0;
  poll_.Start(Duration::zero());
}

void Exporter::Poll() {
  std::vector<PendingExports::iterator> quiesced;
  if (polls_++ == 0) paused_at_ = loop_.now();
  for (auto next = batch_.begin(); next != batch_.end();) {
    const auto pending = next++;
    const PendingExport::Step step = pending->Advance();
    if (step == PendingExport::Step::kQuiesced) quiesced.push_back(pending);
    if (step == PendingExport::Step::kNotNow) batch_.erase(pending);
    if (step == PendingExport::Step::kNever) Decline(pending);
  }
  const bool time_is_up = polls_ >= kFewestPolls && loop_.now() - paused_at_ >= kQuiesceTimeout;
  if (quiesced.size() < batch_.size() && !time_is_up) return poll_.Start(kPollInterval);
  turn_time_ = (loop_.now() - paused_at_) / polls_;
  Deliver(quiesced);
}

void Exporter::Deliver(const std::vector<PendingExports::iterator>& quiesced) {
  PendingExports exported;
  std::vector<ConnectionGroup> groups;
  for (const auto pending : quiesced) {
    Result<ConnectionGroup> group = pending->Export();
    if (!group) {
      log::Debug(log::kProxy, "cannot hand a connection over yet: {}", group.error().message);
      continue;
    }
    groups.push_back(std::move(*group));
    exported.splice(exported.end(), batch_, pending);
  }
  batch_ = std::move(exported);
  if (groups.empty()) return BeginBatch();
  std::exchange(done_, nullptr)(std::move(groups));
}

void Exporter::Conclude(const std::vector<std::string>& objections,
                        const std::function<bool(const Release&)>& release) {
  Release plan{.paused = loop_.engine().Now() - paused_at_};
  std::vector<PendingExports::iterator> released;
  for (auto next = batch_.begin(); next != batch_.end();) {
    const auto pending = next++;
    const bool wanted = objections.at(plan.groups.size()).empty();
    plan.groups.push_back(wanted && pending->Unchanged());
    if (!wanted) Decline(pending);
    if (!plan.groups.back()) continue;
    plan.connections += pending->CountConnections();
    released.push_back(pending);
  }
  if (release(plan)) {
    for (const auto pending : released) pending->Depart();
  }
  batch_.clear();
}

void Exporter::Decline(PendingExports::iterator pending) {
  pending->Decline();
  declined_.splice(declined_.end(), batch_, pending);
}

void Exporter::Reset() {
  poll_.Cancel();
  batch_.clear();
  queued_.clear();
  declined_.clear();
}

}  // namespace culvert::proxy
