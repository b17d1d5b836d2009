#include "proxy/shared/slicer.h"

#include <chrono>

namespace culvert::proxy {
namespace {

constexpr Duration kSliceTime = std::chrono::milliseconds(1);
// A step may leave work for the end of the turn, such as closing sockets, which no clock here sees.
constexpr unsigned kMostSteps = 64;

}  // namespace

void Slicer::Add(Job& job) {
  if (job.is_linked()) return;
  jobs_.push_back(job);
  if (!next_slice_.running()) loop_.Defer(*this);
}

void Slicer::RunTask() {
  const Instant end = loop_.engine().Now() + kSliceTime;
  for (unsigned step = 0; step < kMostSteps && !jobs_.empty(); ++step) {
    Job& job = jobs_.front();
    const bool more = job.RunStep();
    job.unlink();
    if (more) jobs_.push_back(job);
    if (loop_.engine().Now() >= end) break;
  }
  if (!jobs_.empty()) next_slice_.Start(Duration::zero());
}

}  // namespace culvert::proxy
