// What one worker holds for one pod, and the limits that the pod or its peers reach there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/pinned.h"
#include "dns/account.h"
#include "hbone/account.h"
#include "inpod/pod.h"
#include "io/loop.h"
#include "io/socket_meter.h"
#include "proxy/shared/budget.h"
#include "proxy/shared/metrics.h"

namespace culvert::proxy {

// A flow or a tunnel holds this for as long as it lives, apart from its queues.
struct Cost {
  std::uint16_t kib = 0;
  std::uint16_t descriptors = 0;
};

// The memory is an estimate, rounded up. It includes 4 KiB for each socket, which is the kernel's
// and counts against a cgroup's limit. A set-up pays ahead for the socket that it may dial.
inline constexpr Cost kSetupCost{.kib = 12, .descriptors = 2};
inline constexpr Cost kStreamSetupCost{.kib = 8, .descriptors = 1};
inline constexpr Cost kPlainConnectionCost{.kib = 10, .descriptors = 2};
inline constexpr Cost kTunnelledConnectionCost{.kib = 6, .descriptors = 1};
inline constexpr Cost kHandshakeCost{.kib = 96, .descriptors = 1};
inline constexpr Cost kTunnelCost{.kib = 32, .descriptors = 1};
// A dialled tunnel pays this as well, until its handshake is over.
inline constexpr Cost kDialCost{.kib = kHandshakeCost.kib - kTunnelCost.kib};

// Other workers learn at once of a connection that begins or ends. Queues change with every read,
// so of them they learn only a recent peak, which moves a few times a second under steady traffic.
class PodAccount final : public hbone::Account,
                         public dns::Account,
                         io::SocketMeter::Account,
                         io::Task,
                         Pinned {
 public:
  class Owner {
   public:
    // Evicts an unfinished handshake, if there is a flood of them. Returns whether it did.
    virtual bool EvictHandshake() = 0;
    // The pod has grown while it holds more of a budget than is free. This call comes from the
    // loop.
    virtual void OnBudgetShort() = 0;
    // Its queues have stopped changing.
    virtual void OnQueuesSettled() {}

   protected:
    Owner() = default;
    virtual ~Owner() = default;
  };

  // `usage` is the pod's, which its accounts on all workers share.
  PodAccount(io::Loop& loop, NodeBudget& budget, std::shared_ptr<Usage> usage,
             WorkerMetrics& metrics, const inpod::Pod& pod, Owner& owner);
  ~PodAccount() override;

  [[nodiscard]] io::SocketMeter& meter() { return meter_; }

  // Returns the name of the budget that has no room for `cost` even after eviction, or an empty
  // text. There is no room if the pod would then be at `limit`.
  [[nodiscard]] std::string_view Shortage(Cost cost, Pressure limit);
  // Counts a limit under the pod's name, and warns of it at most once a minute.
  void Reached(std::string_view limit);

  // Returns what the pod must free, on all workers together, to be no longer exhausted.
  [[nodiscard]] std::size_t BytesToShed();
  // Estimates the same from what was last published.
  [[nodiscard]] std::int64_t excess() const;
  // Returns how many tunnels the pod must close to hold no more of either budget than is free.
  [[nodiscard]] std::size_t SurplusTunnels() const;
  // Tells whether this worker has less than half of an even share of what the pod has queued.
  [[nodiscard]] bool HoldsLittle(std::size_t workers) const;

  void OnQueued(std::size_t before, std::size_t after) override;
  [[nodiscard]] std::size_t free_bytes() const override;
  [[nodiscard]] bool slowed() const override { return pressure_ != Pressure::kNone; }

 private:
  friend class Charge;

  void OnLimit(hbone::Limit limit) override;
  void OnLimit(dns::Limit limit) override;
  [[nodiscard]] bool Take(dns::Resources need) override;
  void Return(dns::Resources need) override;
  void OnSocketMemory(std::size_t before, std::size_t after) override;
  [[nodiscard]] bool ReserveBuffers(std::size_t bytes) override;
  void ReturnBuffers(std::size_t bytes) override;
  [[nodiscard]] std::size_t ReceiveBufferAllowance() const override;
  [[nodiscard]] std::size_t UnsentAllowance() const override;
  void RunTask() override { owner_.OnBudgetShort(); }

  [[nodiscard]] std::string_view FindShortage(const Amount& more, Pressure limit);
  // Adds `change`, and publishes exactly what is held.
  void Settle(const Amount& change = {});
  void Publish(std::int64_t bytes, std::int64_t more_descriptors);
  void OnPeriodOver();

  io::Loop& loop_;
  NodeBudget& budget_;
  std::shared_ptr<Usage> usage_;
  WorkerMetrics& metrics_;
  const inpod::Pod& pod_;
  Owner& owner_;
  io::Timer period_;  // Runs only while queues change.
  io::SocketMeter meter_;
  Instant quiet_until_;
  std::int64_t bytes_ = 0;
  std::int64_t queued_bytes_ = 0;  // The part of bytes_ that is in queues.
  std::int64_t published_queued_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;          // The peak of this period.
  std::int64_t published_bytes_ = 0;     // Never less than the peak.
  Pressure pressure_ = Pressure::kNone;  // On memory, as last published.
};

// Holds a cost, and a queue of changing length, against an account that must outlive it. Taking
// one never fails: whoever can refuse asks ServedPod::Admit() first.
class Charge : Pinned {
 public:
  Charge(PodAccount& account, Cost cost);
  ~Charge();

  void SetCost(Cost cost);
  void SetQueued(std::size_t bytes);
  [[nodiscard]] std::size_t queued() const { return queued_; }

 private:
  PodAccount& account_;
  Cost cost_;
  std::uint32_t queued_ = 0;
};

}  // namespace culvert::proxy
