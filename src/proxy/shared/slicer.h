// Runs a worker's long jobs in slices, so that its connections are served between them.
#pragma once

#include "base/pinned.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::proxy {

// Jobs take turns step by step, so a long one does not hold up a short one. The first slice runs
// at the end of the turn that adds a job, and no turn has more than one.
class Slicer final : io::Task, Pinned {
 public:
  // Destroying a job cancels it.
  class Job : public io::ListHook<Job> {
   public:
    // Does a small piece of the work, and returns whether more is left. It must not destroy the
    // job.
    [[nodiscard]] virtual bool RunStep() = 0;

   protected:
    Job() = default;
    virtual ~Job() = default;
  };

  explicit Slicer(io::Loop& loop) : loop_(loop), next_slice_(loop, [this] { RunTask(); }) {}
  ~Slicer() override = default;

  // Does nothing if the job is under way.
  void Add(Job& job);

 private:
  void RunTask() override;

  io::Loop& loop_;
  io::Timer next_slice_;
  io::List<Job> jobs_;
};

}  // namespace culvert::proxy
