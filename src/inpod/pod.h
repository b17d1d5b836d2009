// A workload that this proxy serves, and the making of sockets inside its network namespace.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/address.h"
#include "base/error.h"
#include "base/unique_fd.h"
#include "inpod/network.h"
#include "inpod/onward_zone.h"

namespace culvert::inpod {

struct PodInfo {
  std::string uid;  // The node agent's key for the pod; not the mesh's workload uid.
  std::string name;
  std::string ns;
  std::string service_account;
};

// A pod is immutable, and is shared between threads. The namespace lives as long as any reference
// does.
class Pod {
 public:
  // With no `netns`, sockets are made in the proxy's own namespace. A `mark` of 0 marks nothing.
  // `network` must outlive the pod.
  explicit Pod(PodInfo info, UniqueFd netns = {}, std::uint32_t mark = 0,
               const Network& network = KernelNetwork());

  [[nodiscard]] const PodInfo& info() const { return info_; }
  [[nodiscard]] const std::string& uid() const { return info_.uid; }
  [[nodiscard]] const std::string& name() const { return info_.name; }
  [[nodiscard]] const std::string& ns() const { return info_.ns; }
  [[nodiscard]] const std::string& service_account() const { return info_.service_account; }
  [[nodiscard]] std::uint32_t mark() const { return mark_; }
  [[nodiscard]] const Network& network() const { return *network_; }
  [[nodiscard]] bool has_namespace() const { return static_cast<bool>(netns_); }
  // Tells whether it is a dedicated proxy's workload, under rules that know the proxy by its mark.
  [[nodiscard]] bool is_machine() const { return !netns_ && mark_ != 0; }
  [[nodiscard]] int namespace_fd() const { return netns_.get(); }
  // Tells whether it has a namespace, and `netns` is the same one.
  [[nodiscard]] bool HasNamespace(int netns) const;

  // Returns a marked, non-blocking, close-on-exec socket in the pod's namespace. Any thread may
  // call.
  [[nodiscard]] Result<UniqueFd> Socket(Family family, int type) const {
    return Socket(SocketDomain(family), type, 0);
  }
  [[nodiscard]] Result<UniqueFd> Socket(int domain, int type, int protocol) const;
  // Does the same without the mark.
  [[nodiscard]] Result<UniqueFd> UnmarkedSocket(int domain, int type, int protocol) const;
  [[nodiscard]] OnwardZone& onward_zone() const { return onward_zone_; }

 private:
  PodInfo info_;
  UniqueFd netns_;
  std::uint32_t mark_;
  const Network* network_;
  mutable OnwardZone onward_zone_;
};

using PodPtr = std::shared_ptr<const Pod>;

[[nodiscard]] bool IsNetworkNamespace(int fd);
// Returns the inode of the process's own network namespace, which no other on the machine has
// meanwhile.
[[nodiscard]] Result<std::uint64_t> OwnNamespaceId();

// Fails, naming the missing capability, unless this process may enter namespaces and set `mark`.
[[nodiscard]] Result<> CheckPrivileges(std::uint32_t mark);

}  // namespace culvert::inpod
