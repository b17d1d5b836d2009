#include "proxy/pod/pod_account.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "base/bytes.h"
#include "base/log.h"
#include "inpod/sockets.h"

namespace culvert::proxy {
namespace {

constexpr Duration kPeakPeriod = std::chrono::milliseconds(500);
constexpr Duration kWarningPeriod = std::chrono::minutes(1);
// This and a sixteenth of a new peak are published on top of it, so that a growing queue seldom
// publishes.
constexpr std::int64_t kHeadroomBytes = 16 * kKiB;

constexpr auto kTunnelLimitNames = std::to_array<std::string_view>(
    {"handshake_time", "streams", "header_size", "resets", "pings", "settings", "continuations",
     "empty_frames", "unread_replies", "key_updates"});
static_assert(kTunnelLimitNames.size() == static_cast<std::size_t>(hbone::Limit::kKeyUpdates) + 1);
constexpr auto kDnsLimitNames =
    std::to_array<std::string_view>({"dns_queries", "dns_connections", "dns_query_time"});
static_assert(kDnsLimitNames.size() == static_cast<std::size_t>(dns::Limit::kTcpQueryTime) + 1);

Amount AmountOf(Cost cost) {
  return {cost.kib * static_cast<std::int64_t>(kKiB), cost.descriptors};
}

// Sockets are measured before a node's full speed could fill an eighth of the budget.
Duration MeterPeriod(const NodeBudget& budget) {
  constexpr std::size_t kBytesPerMillisecond = 4 * kMiB;
  const std::size_t charge =
      std::max<std::size_t>(budget.ChargeForSockets(kBytesPerMillisecond), 1);
  const std::size_t milliseconds = static_cast<std::size_t>(budget.capacity().bytes) / 8 / charge;
  return std::chrono::milliseconds(std::clamp<std::size_t>(milliseconds, 1, 250));
}

Cost CostOf(dns::Resources need) { return {.kib = need.kib, .descriptors = need.sockets}; }

}  // namespace

PodAccount::PodAccount(io::Loop& loop, NodeBudget& budget, std::shared_ptr<Usage> usage,
                       WorkerMetrics& metrics, const inpod::Pod& pod, Owner& owner)
    : loop_(loop),
      budget_(budget),
      usage_(std::move(usage)),
      metrics_(metrics),
      pod_(pod),
      owner_(owner),
      period_(loop, [this] { OnPeriodOver(); }),
      meter_(loop, *this, MeterPeriod(budget)) {}

PodAccount::~PodAccount() { budget_.used().Add({.bytes = -published_bytes_}); }

std::string_view PodAccount::Shortage(Cost cost, Pressure limit) {
  std::string_view shortage = FindShortage(AmountOf(cost), limit);
  while (!shortage.empty() && owner_.EvictHandshake())
    shortage = FindShortage(AmountOf(cost), limit);
  return shortage;
}

std::string_view PodAccount::FindShortage(const Amount& more, Pressure limit) {
  Settle();
  const Amount held = usage_->Read();
  const Amount free = budget_.Free();
  const auto lacks = [&](std::int64_t Amount::* kind) {
    return PressureOn(held.*kind + more.*kind, free.*kind - more.*kind) >= limit;
  };
  if (lacks(&Amount::descriptors)) return "descriptors";
  return lacks(&Amount::bytes) ? "memory" : "";
}

void PodAccount::Reached(std::string_view limit) {
  metrics_.LimitReached(limit, pod_.ns(), pod_.name());
  if (loop_.now() < quiet_until_) return;
  quiet_until_ = loop_.now() + kWarningPeriod;
  log::Warn(log::kProxy, "{}/{} has reached the limit {}; see culvert_limits_reached_total",
            pod_.ns(), pod_.name(), limit);
}

void PodAccount::OnQueued(std::size_t before, std::size_t after) {
  const std::int64_t change = static_cast<std::int64_t>(after) - static_cast<std::int64_t>(before);
  bytes_ += change;
  queued_bytes_ += change;
  if (!period_.running()) period_.Start(kPeakPeriod);
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  if (bytes_ > published_bytes_) Publish(bytes_ + kHeadroomBytes + (bytes_ / 16), 0);
}

void PodAccount::OnSocketMemory(std::size_t before, std::size_t after) {
  budget_.used().socket_bytes() +=
      static_cast<std::int64_t>(after) - static_cast<std::int64_t>(before);
  OnQueued(budget_.ChargeForSockets(before), budget_.ChargeForSockets(after));
}

// All pods together may reserve half of the budget, and one may have no more than it leaves.
bool PodAccount::ReserveBuffers(std::size_t bytes) {
  const auto charge = static_cast<std::int64_t>(budget_.ChargeForSockets(bytes));
  const std::int64_t held = usage_->reserved_bytes() += charge;
  const std::int64_t all = budget_.used().reserved_bytes() += charge;
  if (!slowed() && held <= (budget_.capacity().bytes / 2) - all) return true;
  ReturnBuffers(bytes);
  metrics_.LimitReached("socket_buffers", pod_.ns(), pod_.name());
  return false;
}

void PodAccount::ReturnBuffers(std::size_t bytes) {
  const auto charge = static_cast<std::int64_t>(budget_.ChargeForSockets(bytes));
  usage_->reserved_bytes() -= charge;
  budget_.used().reserved_bytes() -= charge;
}

std::size_t PodAccount::ReceiveBufferAllowance() const {
  constexpr std::size_t kBuffersInFreeMemory = 32;
  constexpr std::size_t kLeast = 128 * kKiB;
  if (slowed()) return kLeast;
  return std::max(budget_.SocketBytesFor(free_bytes() / kBuffersInFreeMemory), kLeast);
}

std::size_t PodAccount::UnsentAllowance() const {
  constexpr std::size_t kWhileSlowed = 16 * kKiB;
  return slowed() ? kWhileSlowed : std::size_t{inpod::kUnsentLimitBytes};
}

std::size_t PodAccount::free_bytes() const {
  return static_cast<std::size_t>(std::max<std::int64_t>(budget_.Free().bytes, 0));
}

void PodAccount::OnLimit(hbone::Limit limit) {
  Reached(kTunnelLimitNames.at(static_cast<std::size_t>(limit)));
}

// The DNS proxy gives its own warnings.
void PodAccount::OnLimit(dns::Limit limit) {
  metrics_.LimitReached(kDnsLimitNames.at(static_cast<std::size_t>(limit)), pod_.ns(), pod_.name());
}

// DNS has small limits of its own, and must outlast a caller that fills the pod's budget.
bool PodAccount::Take(dns::Resources need) {
  const std::string_view shortage = Shortage(CostOf(need), Pressure::kExhausted);
  if (!shortage.empty()) {
    Reached(shortage);
    return false;
  }
  Settle(AmountOf(CostOf(need)));
  return true;
}

void PodAccount::Return(dns::Resources need) {
  const Amount amount = AmountOf(CostOf(need));
  Settle({-amount.bytes, -amount.descriptors});
}

std::int64_t PodAccount::excess() const {
  return Excess(usage_->Read().bytes, budget_.Free().bytes);
}

// Finding what to shed takes a look at every connection, so it is worth shedding a little more.
std::size_t PodAccount::BytesToShed() {
  Settle();
  const std::int64_t bytes = excess();
  return bytes > 0 ? static_cast<std::size_t>(bytes + (bytes_ / 32)) : 0;
}

// What the pod gives back counts twice: it no longer holds it, and it is free.
std::size_t PodAccount::SurplusTunnels() const {
  const Amount held = usage_->Read();
  const Amount free = budget_.Free();
  const Amount tunnel = AmountOf(kTunnelCost);
  const auto surplus = [&](std::int64_t Amount::* kind) {
    const std::int64_t over = held.*kind - free.*kind;
    return over > 0 ? static_cast<std::size_t>(1 + (over / (2 * tunnel.*kind))) : 0;
  };
  return std::max(surplus(&Amount::bytes), surplus(&Amount::descriptors));
}

bool PodAccount::HoldsLittle(std::size_t workers) const {
  return queued_bytes_ * 2 * static_cast<std::int64_t>(workers) < usage_->queued_bytes();
}

void PodAccount::Settle(const Amount& change) {
  bytes_ += change.bytes;
  peak_bytes_ = bytes_;
  Publish(bytes_, change.descriptors);
}

void PodAccount::Publish(std::int64_t bytes, std::int64_t more_descriptors) {
  const Amount change{bytes - std::exchange(published_bytes_, bytes), more_descriptors};
  usage_->Add(change);
  usage_->AddQueued(queued_bytes_ - std::exchange(published_queued_bytes_, queued_bytes_));
  budget_.used().Add(change);
  const bool was_slowed = slowed();
  const Amount held = usage_->Read();
  const Amount free = budget_.Free();
  pressure_ = PressureOn(held.bytes, free.bytes);
  if (slowed() && !was_slowed) Reached("memory_slowed");
  const bool short_of_descriptors = more_descriptors > 0 && held.descriptors > free.descriptors;
  if ((slowed() && change.bytes > 0) || short_of_descriptors) loop_.Defer(*this);
}

void PodAccount::OnPeriodOver() {
  Publish(std::exchange(peak_bytes_, bytes_), 0);
  if (published_bytes_ != bytes_) return period_.Start(kPeakPeriod);
  owner_.OnQueuesSettled();
}

Charge::Charge(PodAccount& account, Cost cost) : account_(account) { SetCost(cost); }

Charge::~Charge() {
  account_.bytes_ -= queued_;
  account_.queued_bytes_ -= queued_;
  SetCost({});
}

void Charge::SetCost(Cost cost) {
  const Amount before = AmountOf(std::exchange(cost_, cost));
  const Amount after = AmountOf(cost);
  account_.Settle({after.bytes - before.bytes, after.descriptors - before.descriptors});
}

void Charge::SetQueued(std::size_t bytes) {
  const auto queued = static_cast<std::uint32_t>(std::min<std::size_t>(bytes, UINT32_MAX));
  if (queued != queued_) account_.OnQueued(std::exchange(queued_, queued), queued);
}

}  // namespace culvert::proxy
