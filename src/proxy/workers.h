// The data plane as the control thread sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "inpod/listeners.h"
#include "inpod/pod.h"
#include "io/engine_kind.h"
#include "mesh/snapshot.h"
#include "proxy/options.h"
#include "tls/credentials.h"

namespace culvert::telemetry {
class Registry;
}

namespace culvert::proxy {

// Every call comes from the control thread, returns at once, and takes effect on each worker in
// the order of the calls. Callbacks run on a worker's thread: post from them to your own.
class Workers : Pinned {
 public:
  // A worker has no usable certificate for the identity. Answer with SetCredentials().
  using DemandCredentials = std::function<void(const SpiffeId&)>;
  using Done = std::move_only_function<void()>;

  // Starts the threads, logs the choice of engine, and adds the data plane's metrics to
  // `registry`, which must outlive the result. Fails if a forced engine cannot be had.
  // Block the signals that the control thread handles first, or let any thread take them.
  [[nodiscard]] static Result<std::unique_ptr<Workers>> Start(Options options,
                                                              telemetry::Registry& registry,
                                                              DemandCredentials demand);
  // Resets every connection that is left, logs it, and joins the threads.
  ~Workers();

  [[nodiscard]] io::EngineKind engine() const;

  // Until the first call, the mesh is empty and connections wait for their pod's record.
  void SetMesh(std::shared_ptr<const mesh::Snapshot> mesh);
  // A failure fails the connections that wait for this identity, and leaves a valid certificate.
  void SetCredentials(const SpiffeId& identity,
                      const Result<std::shared_ptr<const tls::Credentials>>& credentials);
  void ForgetCredentials(const SpiffeId& identity);

  // Serves `listeners`. The pod's uid must not be in use: remove its predecessor first.
  void AddPod(inpod::PodPtr pod, inpod::Listeners listeners);
  // Closes the pod's listeners, resets its connections, and then calls `done`, if set.
  // An unknown uid is harmless.
  void RemovePod(const std::string& uid, Done done = nullptr);

  // Closes every listener after emptying its queue, and tells tunnel peers to go elsewhere. Calls
  // `done` when the last connection has ended. For a deadline, destroy this object.
  void Drain(Done done);

 private:
  struct State;

  explicit Workers(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace culvert::proxy
