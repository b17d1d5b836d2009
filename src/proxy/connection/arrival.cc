#include "proxy/connection/arrival.h"

namespace culvert::proxy {

Arrival::Arrival(ServedPod& pod, const Ends& ends, bool holds_socket)
    : Flow(pod, holds_socket ? std::optional(ends.direction) : std::nullopt,
           holds_socket ? kSetupCost : kStreamSetupCost),
      Waiter(pod.context().loop),
      ends_(ends) {}

Result<const mesh::Workload*> Arrival::AwaitRecord() {
  if (const mesh::Workload* record = pod().FindRecord()) return record;
  WorkerContext& worker = context();
  if (Await(Subject::kRecord, worker.options.workload_wait, worker.mesh_waiters)) return nullptr;
  return Fail(
      "failed to fetch information about local workload: the control plane has not described {}/{}",
      pod().pod()->ns(), pod().pod()->name());
}

Result<CredentialsPtr> Arrival::AwaitCredentials(const mesh::Workload& local) {
  const SpiffeId* identity = local.identity();
  if (identity == nullptr) return Fail("identity error: workload {} has no identity", local.uid);
  WorkerContext& worker = context();
  Result<CredentialsPtr> found = worker.credentials.Find(*identity, worker.loop.WallNow());
  if (!found) return Fail("identity error: {}", found.error().message);
  if (*found || Await(Subject::kCertificate, worker.options.workload_wait,
                      worker.credentials.Demand(*identity))) {
    return found;
  }
  return Fail("identity error: timed out waiting for the certificate of {}", identity->uri());
}

void Arrival::CountRefusal(Reason reason, std::string_view error) const {
  context().metrics.Refused(reason, ends_.direction, ends_.source, ends_.destination, error,
                            context().loop.WallNow());
}

void Arrival::LogUnrouted(std::string_view error) const {
  telemetry::LogConnectionFailed(ends_.direction, ends_.source, ends_.destination, error);
}

}  // namespace culvert::proxy
