#include "proxy/migration/exporter.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace culvert::proxy {
namespace {

// In idle connections. A batch this heavy is paused for a few milliseconds.
constexpr std::size_t kBatchWeight = 100;
// A batch takes several turns whatever its size, so a worker with long turns moves more at once.
constexpr Duration kTurnTimePerWeight = std::chrono::microseconds(100);
constexpr std::size_t kHeaviestBatch = 2'000;
// One that is heavier, some 256 MiB, waits until its queues are shorter.
constexpr std::size_t kHeaviestMove = 16'000;
// For a member that does not come to rest.
constexpr Duration kPatience = std::chrono::milliseconds(5);
constexpr Duration kPollInterval = std::chrono::microseconds(100);
// However slow the turns are, cancelling, dialling an application and flushing take a few.
constexpr unsigned kFewestPolls = 8;

bool IsOnTunnel(const Connection& connection) {
  return std::ranges::any_of(connection.relay().channels(), [](const io::Channel* channel) {
    const auto* stream = dynamic_cast<const hbone::Stream*>(channel);
    return stream != nullptr && stream->id() != 0;
  });
}

}  // namespace

void Exporter::Enlist(ServedPod& pod, bool may_move, Census& census) {
  const auto enlist = [&](Connection* connection, hbone::Tunnel* tunnel) {
    if (!may_move || (connection != nullptr ? connection->tracked() : tunnel->tracked())) return;
    ++census.candidates;
    PendingExports one;
    const std::size_t weight = one.emplace_back(pod, connection, tunnel).Weight();
    if (weight <= kHeaviestMove) queued_[weight].splice(queued_[weight].end(), one);
  };
  for (Flow& flow : pod.flows()) {
    if (auto* connection = dynamic_cast<Connection*>(&flow)) {
      ++census.connections;
      if (!IsOnTunnel(*connection)) enlist(connection, nullptr);
    } else if (hbone::Tunnel* tunnel = flow.tunnel()) {
      enlist(nullptr, tunnel);
    } else if (may_move) {
      ++census.unsettled;
    }
  }
  pod.pool().ForEachTunnel([&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) {
    if (dynamic_cast<io::Socket*>(&tunnel.transport()) != nullptr) enlist(nullptr, &tunnel);
  });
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
  std::vector<PendingExports::iterator> still;
  if (polls_++ == 0) paused_at_ = loop_.now();
  for (auto next = batch_.begin(); next != batch_.end();) {
    const auto move = next++;
    const PendingExport::Step step = move->Advance();
    if (step == PendingExport::Step::kQuiesced) still.push_back(move);
    if (step == PendingExport::Step::kNotNow) batch_.erase(move);
    if (step == PendingExport::Step::kNever) Decline(move);
  }
  const bool time_is_up = polls_ >= kFewestPolls && loop_.now() - paused_at_ >= kPatience;
  if (still.size() < batch_.size() && !time_is_up) return poll_.Start(kPollInterval);
  turn_time_ = (loop_.now() - paused_at_) / polls_;
  Deliver(still);
}

void Exporter::Deliver(const std::vector<PendingExports::iterator>& still) {
  PendingExports exported;
  std::vector<ConnectionGroup> parcels;
  for (const auto move : still) {
    Result<ConnectionGroup> parcel = move->Export();
    if (!parcel) {
      log::Debug(log::kProxy, "cannot hand a connection over yet: {}", parcel.error().message);
      continue;
    }
    parcels.push_back(std::move(*parcel));
    exported.splice(exported.end(), batch_, move);
  }
  batch_ = std::move(exported);
  if (parcels.empty()) return BeginBatch();
  std::exchange(done_, nullptr)(std::move(parcels));
}

void Exporter::Conclude(const std::vector<std::string>& objections,
                        const std::function<bool(const Release&)>& release) {
  Release plan{.paused = loop_.engine().Now() - paused_at_};
  std::vector<PendingExports::iterator> released;
  for (auto next = batch_.begin(); next != batch_.end();) {
    const auto move = next++;
    const bool wanted = objections.at(plan.parcels.size()).empty();
    plan.parcels.push_back(wanted && move->Unchanged());
    if (!wanted) Decline(move);
    if (!plan.parcels.back()) continue;
    plan.connections += move->CountConnections();
    released.push_back(move);
  }
  if (release(plan)) {
    for (const auto move : released) move->Depart();
  }
  batch_.clear();
}

void Exporter::Decline(PendingExports::iterator move) {
  move->Decline();
  declined_.splice(declined_.end(), batch_, move);
}

void Exporter::Reset() {
  poll_.Cancel();
  batch_.clear();
  queued_.clear();
  declined_.clear();
}

}  // namespace culvert::proxy
