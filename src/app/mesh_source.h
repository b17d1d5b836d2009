// The mesh's state and what feeds it: xDS, the local configuration, or both.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "app/control_thread.h"
#include "base/error.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "control/channel.h"
#include "mesh/store.h"
#include "telemetry/registry.h"
#include "xds/client.h"
#include "xds/local/source.h"

namespace culvert::app {

[[nodiscard]] xds::LocalContext LocalContextOf(const config::MeshSourceSettings& settings);

class MeshSource : Pinned {
 public:
  // `settings` must outlive this object.
  MeshSource(ControlThread& thread, const config::MeshSourceSettings& settings);

  // Subscribe to the store first. `on_sync` is called once, later, when the mesh is known.
  [[nodiscard]] Result<> Start(std::function<void()> on_sync);
  // Start() must have been called.
  void AddMetrics(telemetry::Registry& registry) const;

  [[nodiscard]] mesh::Store& store() { return store_; }
  [[nodiscard]] const mesh::Snapshot& snapshot() const { return *store_.snapshot(); }
  [[nodiscard]] const mesh::RecordKeys& local_records() const { return local_.written(); }
  [[nodiscard]] const xds::LocalSource& local() const { return local_; }
  // Returns the record of a dedicated proxy's workload, or null.
  [[nodiscard]] const mesh::Workload* OwnWorkload() const;
  // Returns whether this is a dedicated proxy whose workload the mesh does not describe, so that it
  // can carry nothing.
  [[nodiscard]] bool LacksOwnWorkload() const {
    return synced_ && settings_.dedicated && OwnWorkload() == nullptr;
  }
  [[nodiscard]] bool synced() const { return synced_; }
  // Returns null if xDS is off.
  [[nodiscard]] xds::Client* client() const { return client_.get(); }

 private:
  [[nodiscard]] Result<> LoadLocal();
  void ScheduleChecks();
  void ReportMissingPolicies();
  void ReportMissingWorkload();

  ControlThread& thread_;
  const config::MeshSourceSettings& settings_;
  mesh::Store store_;
  xds::LocalSource local_;
  std::unique_ptr<control::Channel> channel_;
  std::unique_ptr<xds::Client> client_;
  bool synced_ = false;
  bool lacked_own_workload_ = false;
  std::set<std::string> missing_policies_;  // A warning has been logged for these.
  std::unique_ptr<control::Pending> checks_timer_;
};

}  // namespace culvert::app
