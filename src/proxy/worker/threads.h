// The threads that run the workers, from their start to their end.
#pragma once

#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "io/engine_kind.h"
#include "proxy/worker/worker.h"

namespace culvert::proxy {

class WorkerThreads : Pinned {
 public:
  // Fills in `worker_set`. All workers get this engine, or none starts.
  [[nodiscard]] static Result<std::unique_ptr<WorkerThreads>> Start(io::EngineKind engine,
                                                                    Shared& shared,
                                                                    WorkerSet& worker_set);
  // Stops the workers and joins the threads.
  ~WorkerThreads();

 private:
  WorkerThreads(WorkerSet& worker_set, std::size_t count);

  void Run(io::EngineKind engine, Shared& shared, std::size_t index);

  WorkerSet& workers_;
  std::vector<Result<>> outcomes_;
  std::latch started_;
  std::latch stopped_;
  std::vector<std::thread> threads_;
};

}  // namespace culvert::proxy
