// Decides which record owns an address that several records claim.
#pragma once

#include <string_view>

#include "base/address.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// At most one of the records is set. They point into the snapshot.
struct Owner {
  const Workload* workload = nullptr;
  const Service* service = nullptr;
  // The owner is known by this address. It differs from the one dialled only if that belongs to an
  // entry that lacks the port, and another entry for the same host has it.
  SocketAddress address;
  bool assigned = false;  // Kubernetes assigned the address to the owner.
};

// Kubernetes assigns the addresses of pods and Services, so no entry can take those. Anyone can
// write an entry for any other address. docs/routing.md has the whole order.
[[nodiscard]] Owner FindOwner(const Snapshot& mesh, std::string_view network,
                              const SocketAddress& dialled, std::string_view client_ns);

}  // namespace culvert::mesh
