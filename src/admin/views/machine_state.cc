#include "admin/views/machine_state.h"

#include "mesh/authorization.h"

namespace culvert::admin {

std::vector<IpAddress> UnlistedAddresses(const MachineState& machine) {
  if (machine.workload == nullptr) return {};
  std::vector<IpAddress> addresses = machine.report.addresses;
  std::erase_if(addresses, [&](const IpAddress& ip) { return machine.workload->HasIp(ip); });
  return addresses;
}

std::vector<std::string> EnforcedPolicies(const mesh::Snapshot& mesh,
                                          const mesh::Workload& workload) {
  std::vector<std::string> keys;
  for (const mesh::Policy* policy : ApplicablePolicies(mesh, workload)) {
    if (!policy->dry_run) keys.push_back(policy->Key());
  }
  return keys;
}

}  // namespace culvert::admin
