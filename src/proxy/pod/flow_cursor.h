// A place among one pod's flows that stays valid while flows, or the pod itself, come and go.
#pragma once

#include <iterator>
#include <utility>

#include "base/pinned.h"
#include "io/list.h"
#include "proxy/pod/flow.h"

namespace culvert::proxy {

// It goes from the newest flow to the oldest, so new flows cannot prolong a pass.
// ServedPod::BeginPass() starts it.
class FlowCursor : public io::ListHook<FlowCursor>, Pinned {
 public:
  [[nodiscard]] bool done() const { return next_ == nullptr; }
  // Call it only until done().
  Flow& Next() {
    const bool last = next_ == &flows_->front();
    return *std::exchange(next_, last ? nullptr : &*std::prev(flows_->iterator_to(*next_)));
  }

 private:
  friend class ServedPod;

  io::List<Flow>* flows_ = nullptr;
  Flow* next_ = nullptr;
};

}  // namespace culvert::proxy
