// A peer that dials an address which the mesh does not list, such as a machine's IPv6 one, sends in
// the clear. Policy would refuse it only once its first bytes had crossed the network.
#pragma once

#include <vector>

#include "base/address.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::machine {

// Returns the workload's addresses if its policies refuse all plaintext, so that its other ones can
// refuse the handshake. Otherwise it returns none.
[[nodiscard]] std::vector<IpAddress> OnlyAddresses(const mesh::Snapshot& mesh,
                                                   const mesh::Workload& local);

}  // namespace culvert::machine
