// The data plane as the control thread sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "inpod/listeners.h"
#include "inpod/pod.h"
#include "io/engine_kind.h"
#include "mesh/snapshot.h"
#include "proxy/shared/inspection.h"
#include "proxy/shared/options.h"
#include "tls/handshake/credentials.h"

namespace culvert::telemetry {
class Registry;
}

namespace culvert::tls {
class RevocationList;
}

namespace culvert::proxy {

class Worker;

// Every call comes from the control thread, returns at once, and takes effect on each worker in
// the order of the calls. Callbacks run on a worker's thread: post from them to your own.
class Workers : Pinned {
 public:
  // A worker calls this when it has no usable certificate for the identity. Answer with
  // SetCredentials().
  using DemandCredentials = std::function<void(const SpiffeId&)>;
  using Done = std::move_only_function<void()>;
  // With on-demand xDS, a worker calls this when a connection needs the resource "network/ip" or
  // "namespace/hostname". Call `done` on the control thread, after SetMesh() has published the
  // answer or its absence. If it is never called, the connection fails at its own deadline.
  using DemandAddress = std::function<void(const std::string& resource_name, Done done)>;

  // Starts the threads, logs the choice of engine, and adds the data plane's metrics to
  // `registry`, which must outlive the result. Fails if a forced engine cannot be had.
  // Block the signals that the control thread handles first, or let any thread take them.
  [[nodiscard]] static Result<std::unique_ptr<Workers>> Start(Options options,
                                                              telemetry::Registry& registry,
                                                              DemandCredentials demand,
                                                              DemandAddress demand_address = {});
  // Resets every connection that is left, logs it, and joins the threads.
  ~Workers();

  [[nodiscard]] io::EngineKind engine() const;

  // Until the first call, the mesh is empty and connections wait for their pod's record.
  void SetMesh(std::shared_ptr<const mesh::Snapshot> mesh);
  // A failure fails the connections that wait for this identity, and leaves a valid certificate.
  void SetCredentials(const SpiffeId& identity,
                      const Result<std::shared_ptr<const tls::Credentials>>& credentials);
  // Announces the identity's next roots. Tunnels that will lose their trust retire gracefully.
  void ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  void ForgetCredentials(const SpiffeId& identity);

  // Refuses the peers on the list from now on, and cuts their live tunnels. Null revokes nobody.
  void SetRevocations(std::shared_ptr<const tls::RevocationList> revocations);

  // The pod's uid must not be in use: remove the earlier pod first. `transparent` is as in its
  // inpod::Listeners.
  void AddPod(const inpod::PodPtr& pod, bool transparent);
  // Call it once for each pod that was added.
  void Listen(inpod::PodPtr pod, inpod::Listeners listeners);
  // Closes the pod's listeners, resets its connections, and then calls `done`, if set.
  // An unknown uid is harmless.
  void RemovePod(const std::string& uid, Done done = nullptr);

  // Leaves the pod's listeners to another process. DNS queries in flight are still answered.
  void StopAccepting(const std::string& uid);
  // Closes every listener after emptying its queue, and then calls `done`.
  void CloseListeners(Done done);
  // Tells tunnel peers to go elsewhere: those of one pod, or of all.
  void Retire(const std::optional<std::string>& uid = std::nullopt);
  // Call it after the listeners have closed. It calls `done` when the last connection has ended.
  // To stop waiting, destroy this object.
  void WhenIdle(Done done);

  // Handovers use these three, from any thread. Loads() returns how many flows each worker holds.
  [[nodiscard]] std::size_t count() const;
  [[nodiscard]] std::vector<std::size_t> Loads() const;
  void Post(std::size_t index, std::move_only_function<void(Worker&)> message);

  // Calls `done` once with what all workers hold, unless this object is destroyed first.
  void Inspect(std::move_only_function<void(Inspection)> done);

 private:
  struct State;

  explicit Workers(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace culvert::proxy
