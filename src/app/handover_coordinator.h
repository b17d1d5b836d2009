// Connects the handover to the pods, servers and workers, as a successor and as a predecessor.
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
[[nodiscard]] Result<> VerifyHandoverSupport(config::Settings& settings);

// Returns the listeners of a predecessor in our own namespace, as under systemd. It blocks.
[[nodiscard]] inpod::Inherited BorrowOwnListeners(const config::Settings& settings);

// The constructor's arguments must outlive this object.
class HandoverCoordinator final : handover::Host {
 public:
  HandoverCoordinator(const config::Settings& settings, ControlThread& thread,
                      proxy::Workers& workers, Pods& pods, Servers& servers,
                      telemetry::Registry& registry);
  ~HandoverCoordinator() override;

  // Announces this process, and returns the pods of its predecessors. The mesh must be known.
  [[nodiscard]] std::vector<handover::Pods> Join();
  // Starts accepting on borrowed listeners. They are left to the predecessor until we are ready, or
  // it leaves, or so much time has passed that it may have died.
  void StopStandingBy();
  // Hands over to a successor, or drains. Calls `done` when nothing is left.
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

  const config::Settings& settings_;
  ControlThread& thread_;
  proxy::Workers& workers_;
  Pods& pods_;
  Servers& servers_;
  handover::Statistics statistics_;
  std::unique_ptr<control::Pending> standby_timer_;
  std::unique_ptr<control::Pending> closing_timer_;
  std::function<void()> on_empty_;  // It is set once we are leaving.
  bool draining_ = false;
  std::unique_ptr<handover::Service> service_;  // It is null if handovers are off.
};

}  // namespace culvert::app
