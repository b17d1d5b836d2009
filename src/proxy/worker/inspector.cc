#include "proxy/worker/inspector.h"

#include <algorithm>
#include <utility>

namespace culvert::proxy {

void Inspector::Inspect(std::span<ServedPod* const> pods, Done done) {
  Request& request = requests_.emplace_back();
  request.done = std::move(done);
  for (ServedPod* pod : pods) {
    pod->DescribeDialledTunnels(request.inspection);
    pod->BeginPass(request.cursors.emplace_back());
  }
  const auto& refusals = context_.metrics.latest_refusals();
  request.inspection.refusals.assign(refusals.begin(), refusals.end());
  context_.slicer.Add(*this);
}

bool Inspector::RunStep() {
  auto& [done, inspection, cursors] = requests_.front();
  while (!cursors.empty() && cursors.back().done()) cursors.pop_back();
  if (!cursors.empty()) {
    cursors.back().Next().Describe(inspection);
    return true;
  }
  std::ranges::reverse(inspection.connections);  // The oldest come first.
  done(std::move(inspection));
  requests_.pop_front();
  return !requests_.empty();
}

}  // namespace culvert::proxy
