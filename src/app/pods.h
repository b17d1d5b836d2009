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
#include "inpod/zds/roster.h"
#include "proxy/workers.h"
#include "telemetry/registry.h"

namespace culvert::app {

class Pods final : private inpod::PodHost {
 public:
  // `settings` must outlive it.
  Pods(ControlThread& thread, proxy::Workers& workers, identity::Source& issuer,
       const PodSettings& settings);

  // Checks our privileges and binds the ports of the process's own namespace.
  [[nodiscard]] Result<> Bind(inpod::Inherited& inherited);
  // Starts accepting, and turns to the node agent. Not before the mesh is known: a connection would
  // find no peer in it, and leave in plaintext.
  // `borrowed` are other processes' pods, which the agent's snapshot then confirms or removes.
  [[nodiscard]] Result<> Serve(std::vector<handover::Pods> borrowed);
  // Serves those of another process's pods that we do not know.
  void Inherit(std::vector<handover::Pod> pods);
  // Takes no more pods. Those that run are left to the workers' drain.
  void LeaveAgent();
  void AddMetrics(telemetry::Registry& registry) const;

  [[nodiscard]] bool awaiting_agent() const;
  [[nodiscard]] const inpod::Roster& roster() const { return roster_; }
  [[nodiscard]] PodListeners& listeners() { return listeners_; }
  // Of the pod in the process's own namespace, or empty.
  [[nodiscard]] std::string resident_uid() const { return resident_ ? resident_->uid() : ""; }
  // The roster's, and the one in the process's own namespace.
  [[nodiscard]] std::vector<inpod::Roster::Entry> All() const;

 private:
  Result<> Start(const inpod::PodPtr& pod) override;
  void Stop(const std::string& uid, Done done) override;
  [[nodiscard]] Result<> BindResident(inpod::PodInfo info, std::uint32_t mark,
                                      const inpod::ListenerOptions& options,
                                      inpod::Inherited& inherited);
  void AskAgent();

  ControlThread& thread_;
  proxy::Workers& workers_;
  identity::Source& issuer_;
  const PodSettings& settings_;
  inpod::PodPtr resident_;  // The one in the process's own namespace, if any.
  std::optional<inpod::Listeners> resident_listeners_;  // Until Serve().
  bool resident_inherited_ = false;
  PodListeners listeners_;
  std::map<std::string, inpod::Inherited> inheritance_;  // By uid, during Inherit().
  inpod::Roster roster_;
  std::unique_ptr<inpod::ZdsClient> agent_;
};

}  // namespace culvert::app
