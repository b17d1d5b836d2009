#include "proxy/connection/prerequisites.h"

namespace culvert::proxy {
namespace {

Failure NoCertificate(std::string_view cause) {
  return Failure::Local(Reason::kNoCertificate, fmt::format("identity error: {}", cause));
}

}  // namespace

Awaited<const mesh::Workload*> AwaitRecord(const ServedPod& pod, Waiter& waiter) {
  if (const mesh::Workload* record = pod.FindRecord()) return record;
  WorkerContext& worker = pod.context();
  if (waiter.Await(Waiter::Subject::kRecord, worker.options.workload_wait, worker.mesh_waiters)) {
    return Pending();
  }
  return Failure::Local(Reason::kNoWorkload,
                        fmt::format("failed to fetch information about local workload: the "
                                    "control plane has not described {}/{}",
                                    pod.pod()->ns(), pod.pod()->name()));
}

Awaited<CredentialsPtr> AwaitCredentials(const ServedPod& pod, const mesh::Workload& record,
                                         Waiter& waiter) {
  const SpiffeId* identity = record.identity();
  if (identity == nullptr) {
    return NoCertificate(fmt::format("workload {} has no identity", record.uid));
  }
  WorkerContext& worker = pod.context();
  Result<CredentialsPtr> found = worker.credentials.Find(*identity, worker.loop.WallNow());
  if (!found) return NoCertificate(found.error().message);
  if (*found) return *std::move(found);
  if (waiter.Await(Waiter::Subject::kCertificate, worker.options.workload_wait,
                   worker.credentials.Demand(*identity))) {
    return Pending();
  }
  return NoCertificate(fmt::format("timed out waiting for the certificate of {}", identity->uri()));
}

}  // namespace culvert::proxy
