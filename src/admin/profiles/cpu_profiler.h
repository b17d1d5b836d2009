// Samples the stacks of whichever threads are using the CPU.
#pragma once

#include <cstdint>
#include <memory>

#include "admin/profiles/pprof.h"
#include "base/pinned.h"
#include "base/time.h"

namespace culvert::admin {

// The process has one profiling timer, so only one of these may exist at a time.
class CpuProfiler : Pinned {
 public:
  struct Samples;

  // The kernel may deliver fewer samples than asked for; each then stands for more time.
  explicit CpuProfiler(unsigned samples_per_second);
  ~CpuProfiler();

  // Stops sampling.
  [[nodiscard]] Profile Finish();

 private:
  std::unique_ptr<Samples> samples_;
  Instant started_at_;
  Duration cpu_time_at_start_;
};

}  // namespace culvert::admin
