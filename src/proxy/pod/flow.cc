#include "proxy/pod/flow.h"

#include "proxy/pod/served_pod.h"

namespace culvert::proxy {

Flow::Flow(ServedPod& pod, const IpAddress& caller, std::optional<Direction> accepted, Cost cost)
    : pod_(pod), charge_(pod.account(), cost), caller_(pod.callers(), caller), accepted_(accepted) {
  context().link.OnFlowBegun();
  if (accepted_) context().recorder.SocketOpened(*accepted_);
}

Flow::~Flow() {
  if (accepted_) context().recorder.SocketClosed(*accepted_);
  context().link.OnFlowEnded();
}

WorkerContext& Flow::context() const { return pod_.context(); }

void Flow::End() { pod_.Remove(*this); }

void Flow::CountRefusal(const Ends& ends, const Failure& failure) const {
  context().metrics.Refused(failure.reason, ends.direction, ends.source, ends.destination,
                            failure.message, context().loop.WallNow());
}

}  // namespace culvert::proxy
