// Taking this process's place beside others, and giving it up.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "app/control_thread.h"
#include "app/pods.h"
#include "app/servers.h"
#include "config/settings.h"
#include "handover/service.h"
#include "handover/statistics.h"
#include "proxy/workers.h"

namespace culvert::app {

// Turns handovers off, and logs why, if nghttp2 is unfit for them. It fails instead beside a
// running proxy, whose connections would be lost if we took its place. It blocks.
[[nodiscard]] Result<> VerifyHandoverSupport(Settings& settings);

// The listeners in our own namespace that a running proxy lends, as under systemd. It blocks.
[[nodiscard]] inpod::Inherited BorrowOwnListeners(const Settings& settings);

// All that it is given must outlive it.
class Succession final : handover::Host {
 public:
  Succession(const Settings& settings, ControlThread& thread, proxy::Workers& workers, Pods& pods,
             Servers& servers);
  ~Succession() override;

  void AddMetrics(telemetry::Registry& registry) const { statistics_.AddMetrics(registry); }
  // Once the mesh is known. Returns the pods of the other processes.
  [[nodiscard]] std::vector<handover::Pods> Join();
  // Listeners that were borrowed are left to their lender until we are ready, or it leaves, or it
  // has taken so long that the lender may have died.
  void StopStandingBy();
  // Hands over to another process, or drains. Calls `done` when nothing is left.
  void Leave(std::function<void()> done);

 private:
  void Post(std::move_only_function<void()> task) override { thread_.Post(std::move(task)); }
  Result<handover::Pods> Lend(bool pods, bool own) override;
  Result<handover::PodsTaken> Take(handover::Pods theirs) override;
  void OnPodsTaken(const handover::PodsTaken& taken) override;
  void Drain(bool alone) override;

  void StandBy();
  [[nodiscard]] std::vector<int> OwnListeners() const;
  void CloseListeners(bool linger, bool spare_lent);

  const Settings& settings_;
  ControlThread& thread_;
  proxy::Workers& workers_;
  Pods& pods_;
  Servers& servers_;
  handover::Statistics statistics_;
  std::unique_ptr<control::Pending> standby_timer_;
  std::unique_ptr<control::Pending> closing_timer_;
  std::function<void()> on_empty_;  // Set once we are leaving.
  bool draining_ = false;
  std::unique_ptr<handover::Service> service_;  // Null if handovers are off.
};

}  // namespace culvert::app
