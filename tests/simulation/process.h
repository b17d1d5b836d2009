// One proxy process: real workers, and stand-ins for its threads and its control thread.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <stop_token>

#include "handover/context.h"
#include "proxy/worker/worker.h"
#include "tests/simulation/cluster.h"
#include "tests/simulation/environment.h"
#include "tests/simulation/fabric.h"

namespace culvert::simulation {

// It accepts on the listeners of its node's pods from the start. Its settings come from the seed,
// so a successor's differ from its predecessor's.
class Process final : public handover::Host {
 public:
  Process(Environment& environment, Fabric& fabric, const NodeSpec& node);
  // Call Exit() first.
  ~Process() override;

  [[nodiscard]] test::ProcessId id() const { return id_; }
  [[nodiscard]] const handover::Context& context() const { return context_; }
  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }
  [[nodiscard]] bool dead() const { return stop_.stop_requested(); }

  // Closes its descriptors as the kernel would. Its code runs on, cut off, until Exit().
  void Kill();
  // Blocks until it holds no connection or tunnel, stops it, and checks that nothing has leaked.
  // A dead process does not wait.
  void Exit();

  void Post(std::move_only_function<void()> task) override;
  [[nodiscard]] Result<handover::Pods> Lend(bool pods, bool own) override;
  [[nodiscard]] Result<handover::PodsTaken> Take(handover::Pods pods) override;
  void OnPodsTaken(const handover::PodsTaken& taken) override;
  void Drain(bool alone) override;

 private:
  class PodNetwork;
  class WorkerThread;
  class WorkerRuntime;

  void AddPod(const PodSpec& spec);
  void SetShortOfMemory(bool short_of_memory);
  void SendCredentials(const SpiffeId& identity);
  void Broadcast(const std::function<void(proxy::Worker&)>& message);
  [[nodiscard]] bool Idle() const;
  void AwaitQuietWorkers();

  Environment& environment_;
  Fabric& fabric_;
  const NodeSpec& node_;
  test::ProcessId id_;
  std::stop_source stop_;
  telemetry::Registry registry_;
  proxy::Shared shared_;
  proxy::WorkerSet workers_;
  std::vector<std::unique_ptr<PodNetwork>> networks_;
  std::vector<std::shared_ptr<proxy::Usage>> usages_;
  std::vector<std::unique_ptr<WorkerThread>> threads_;
  handover::Statistics statistics_{registry_};
  handover::Context context_;
  bool draining_ = false;
  bool short_of_memory_ = false;
};

}  // namespace culvert::simulation
