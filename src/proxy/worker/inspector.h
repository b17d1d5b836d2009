// Describes one worker's connections and tunnels, in slices.
#pragma once

#include <functional>
#include <list>
#include <span>

#include "base/pinned.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/inspection.h"
#include "proxy/shared/slicer.h"

namespace culvert::proxy {

class Inspector final : Slicer::Job, Pinned {
 public:
  using Done = std::move_only_function<void(Inspection)>;

  explicit Inspector(WorkerContext& context) : context_(context) {}
  ~Inspector() override = default;

  // Describes the flows that the pods have now, but for those that end before their turn.
  void Inspect(std::span<ServedPod* const> pods, Done done);

 private:
  struct Request {
    Done done;
    Inspection inspection;
    std::list<FlowCursor> cursors;
  };

  [[nodiscard]] bool RunStep() override;

  WorkerContext& context_;
  std::list<Request> requests_;
};

}  // namespace culvert::proxy
