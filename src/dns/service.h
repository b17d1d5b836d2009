// The DNS proxy and the proxy's own lookups, as one worker sees them. Nothing here blocks on the
// network, and everything but Metrics belongs to the worker's thread.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "dns/account.h"
#include "dns/lookup.h"
#include "dns/metrics.h"
#include "dns/options.h"
#include "inpod/pod.h"
#include "io/loop.h"
#include "mesh/snapshot.h"

namespace culvert::dns {

// Answers one pod's queries. Destroying it stops that at once, and releases its sockets and the
// pod.
class PodServer : Pinned {
 public:
  virtual ~PodServer() = default;

  // Reads no further datagram and accepts no further connection. Queries that were read, and
  // connections that were accepted, are still served.
  virtual void StopListening() = 0;

  // Resolves one query as if the pod had sent it. The lookup fails if the server is destroyed
  // first.
  [[nodiscard]] virtual std::unique_ptr<Lookup> Resolve(std::string_view name, Family family,
                                                        Lookup::Callback callback) = 0;
};

// The service must outlive its servers and lookups.
class Service : Pinned {
 public:
  Service(io::Loop& loop, const Options& options, Metrics& metrics);
  ~Service();

  // The mesh is empty until the first call.
  void SetMesh(std::shared_ptr<const mesh::Snapshot> mesh);

  // Takes the pod's bound UDP sockets and listening TCP sockets, all non-blocking.
  // `account` must outlive the server.
  [[nodiscard]] std::unique_ptr<PodServer> Serve(inpod::PodPtr pod, std::vector<UniqueFd> udp,
                                                 std::vector<UniqueFd> tcp,
                                                 Account& account = Account::Unlimited());

  // Resolves a name as the proxy's own system resolver would, with the hosts file, the search
  // domains and both families.
  [[nodiscard]] std::unique_ptr<Lookup> Resolve(std::string_view hostname,
                                                Lookup::Callback callback);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace culvert::dns
