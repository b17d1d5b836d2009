// What the connections of one worker share. All of it belongs to that worker's thread.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/pinned.h"
#include "dns/service.h"
#include "hbone/context.h"
#include "io/loop.h"
#include "io/stall_monitor.h"
#include "mesh/snapshot.h"
#include "proxy/shared/affinity.h"
#include "proxy/shared/avoid_list.h"
#include "proxy/shared/budget.h"
#include "proxy/shared/credential_cache.h"
#include "proxy/shared/metrics.h"
#include "proxy/shared/options.h"
#include "proxy/shared/slicer.h"
#include "proxy/shared/waiter.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

// All workers share this. Apart from the last two, it is fixed before the first starts.
struct Shared {
  Options options;
  telemetry::TrafficMetrics traffic_metrics;
  Metrics metrics;
  dns::Metrics dns_metrics;
  std::function<void(const SpiffeId&)> demand_credentials;
  NodeBudget budget{{static_cast<std::int64_t>(options.memory_budget), DescriptorBudget()},
                    options.socket_bytes_per_charged_byte};
  Affinity affinity{options.worker_count};
};

// A flow reaches its worker through this interface.
class WorkerLink {
 public:
  // A connection or a tunnel has begun, or has ended.
  virtual void OnFlowBegun() = 0;
  virtual void OnFlowEnded() = 0;
  // Has every worker avoid the endpoint for a while.
  virtual void OnEndpointFailed(const mesh::EndpointKey& endpoint) = 0;
  // Has idle tunnels closed, and has every pod that is exhausted shed its longest queues.
  virtual void OnBudgetShort() = 0;
  // One pod's queues have stopped changing.
  virtual void OnQueuesSettled() = 0;
  [[nodiscard]] virtual bool xds_on_demand() const = 0;
  // Asks the control plane for a resource. Its answer wakes the list.
  [[nodiscard]] virtual WaitList& DemandResource(const std::string& name) = 0;

 protected:
  WorkerLink() = default;
  virtual ~WorkerLink() = default;
};

struct WorkerContext : Pinned {
  WorkerContext(io::Loop& own_loop, Shared& shared, WorkerLink& own_worker)
      : loop(own_loop),
        options(shared.options),
        link(own_worker),
        budget(shared.budget),
        credentials(shared.demand_credentials),
        tunnels{own_loop, options.hbone},
        stall_monitor(own_loop, options.dead_peer_timeout),
        recorder(shared.traffic_metrics),
        metrics(shared.metrics),
        dns(own_loop, options.dns, shared.dns_metrics) {}

  io::Loop& loop;
  const Options& options;
  WorkerLink& link;
  NodeBudget& budget;
  std::shared_ptr<const mesh::Snapshot> mesh = std::make_shared<const mesh::Snapshot>();
  WaitList mesh_waiters;  // Woken when a local workload or a policy changes.
  Slicer slicer{loop};
  CredentialCache credentials;
  AvoidList avoided;
  hbone::Context tunnels;
  io::StallMonitor stall_monitor;
  telemetry::Recorder recorder;
  WorkerMetrics metrics;
  dns::Service dns;
};

}  // namespace culvert::proxy
