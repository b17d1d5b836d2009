// The workloads that the workers serve: the node agent's pods and our own, or the dedicated one.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/control_thread.h"
#include "app/pod_listeners.h"
#include "base/error.h"
#include "config/settings.h"
#include "handover/messages.h"
#include "identity/source.h"
#include "inpod/zds/client.h"
#include "inpod/zds/pod_registry.h"
#include "machine/plan.h"
#include "proxy/workers.h"
#include "telemetry/registry.h"

namespace culvert::app {

class Pods final : private inpod::PodHost {
 public:
  // `settings` must outlive this object.
  Pods(ControlThread& thread, proxy::Workers& workers, identity::Source& issuer,
       const config::PodSettings& settings);

  // Checks our privileges and binds the ports of the process's own namespace.
  [[nodiscard]] Result<> Bind(inpod::Inherited& inherited);
  // Starts accepting, and connects to the node agent. The mesh must be known, or a connection would
  // find no peer in it, and leave in plaintext.
  // `borrowed` are other processes' pods, which the agent's snapshot then confirms or removes.
  [[nodiscard]] Result<> Serve(std::vector<handover::Pods> borrowed);
  // Serves those of the predecessor's pods that this process does not know yet.
  void Inherit(std::vector<handover::Pod> pods);
  // Takes no more pods. The workers drain those that are running.
  void DisconnectFromAgent();
  void AddMetrics(telemetry::Registry& registry) const;

  [[nodiscard]] bool awaiting_agent() const;
  [[nodiscard]] const inpod::PodRegistry& pod_registry() const { return pod_registry_; }
  [[nodiscard]] PodListeners& listeners() { return listeners_; }
  // Returns where a dedicated proxy listens, once it is bound.
  [[nodiscard]] const machine::ProxyPart& machine_part() const { return machine_part_; }
  // Returns the uid of the pod in the process's own namespace, or an empty string.
  [[nodiscard]] std::string self_pod_uid() const { return self_pod_ ? self_pod_->uid() : ""; }
  // Returns the node agent's pods, and the one in the process's own namespace.
  [[nodiscard]] std::vector<inpod::PodRegistry::Entry> All() const;

 private:
  Result<> Start(const inpod::PodPtr& pod) override;
  void Stop(const std::string& uid, Done done) override;
  [[nodiscard]] Result<> BindMachine(inpod::ListenerOptions options, inpod::Inherited& inherited);
  [[nodiscard]] Result<> BindSelfPod(inpod::PodInfo info, std::uint32_t mark,
                                     const inpod::ListenerOptions& options,
                                     inpod::Inherited& inherited);
  void ConnectToAgent();

  ControlThread& thread_;
  proxy::Workers& workers_;
  identity::Source& issuer_;
  const config::PodSettings& settings_;
  inpod::PodPtr self_pod_;  // The pod in the process's own namespace, if any.
  std::optional<inpod::Listeners> self_pod_listeners_;  // Serve() takes them.
  bool self_pod_inherited_ = false;
  machine::ProxyPart machine_part_;
  PodListeners listeners_;
  std::map<std::string, inpod::Inherited> inherited_listeners_;  // Only Inherit() fills it.
  inpod::PodRegistry pod_registry_;
  std::unique_ptr<inpod::ZdsClient> agent_;
};

}  // namespace culvert::app
