// A pod on a worker of its own, in a simulated world.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "proxy/pod/served_pod.h"
#include "tests/support/sim_world.h"

namespace culvert::test {

// It has no mesh and cannot dial, so its only connections are those that are handed to it.
class SimPod final : proxy::WorkerLink {
 public:
  explicit SimPod(World& world, proxy::Options options = {})
      : shared_{std::move(options), telemetry::TrafficMetrics(registry_), proxy::Metrics(registry_),
                dns::Metrics(registry_), [](const SpiffeId& /*identity*/) {}},
        context_(world.loop, shared_, *this),
        served_(context_, std::make_shared<const inpod::Pod>(inpod::PodInfo{.uid = "pod"}),
                /*transparent=*/true, std::make_shared<proxy::Usage>()) {}
  ~SimPod() override = default;

  [[nodiscard]] proxy::ServedPod& served() { return served_; }
  // Returns how many connections and tunnels it holds.
  [[nodiscard]] std::size_t flows() const { return flows_; }

 private:
  void OnFlowBegun() override { ++flows_; }
  void OnFlowEnded() override { --flows_; }
  void OnEndpointFailed(const mesh::EndpointKey& /*endpoint*/) override {}
  void OnBudgetShort() override { served_.Shed(); }
  void OnQueuesSettled() override {}
  [[nodiscard]] bool xds_on_demand() const override { return false; }
  [[nodiscard]] proxy::WaitList& DemandResource(const std::string& /*name*/) override {
    return context_.mesh_waiters;
  }

  std::size_t flows_ = 0;
  telemetry::Registry registry_;
  proxy::Shared shared_;
  proxy::WorkerContext context_;
  proxy::ServedPod served_;
};

}  // namespace culvert::test
