// The workers and the clock, as the blocking code of a handover reaches them.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "base/pinned.h"
#include "base/time.h"
#include "proxy/worker/worker.h"

namespace culvert::proxy {
class Workers;
}  // namespace culvert::proxy

namespace culvert::handover {

// The proxy implements it with threads, and the simulation with a seeded scheduler.
class Runtime : Pinned {
 public:
  using Done = std::move_only_function<void()>;
  using WorkerTask = std::move_only_function<void(proxy::Worker&, Done)>;

  virtual ~Runtime() = default;

  [[nodiscard]] virtual std::size_t WorkerCount() const = 0;
  // Returns how many connections and tunnels each worker holds.
  [[nodiscard]] virtual std::vector<std::size_t> WorkerLoads() const = 0;
  // Starts `task` on a worker, and blocks until its Done is called, which may be in a later turn.
  virtual void AwaitWorker(std::size_t index, WorkerTask task) = 0;

  [[nodiscard]] virtual Instant Now() const = 0;
  // Returns false, and early, if a stop is requested.
  virtual bool Sleep(const std::stop_token& stop, Duration time) = 0;

  // Runs `task` on a worker, and blocks until it has returned.
  void RunOnWorker(std::size_t index, const std::function<void(proxy::Worker&)>& task) {
    AwaitWorker(index, [&task](proxy::Worker& worker, Done done) {
      task(worker);
      done();
    });
  }
};

// `workers` must outlive the result, which any thread but a worker's may use.
[[nodiscard]] std::unique_ptr<Runtime> MakeThreadRuntime(proxy::Workers& workers);

}  // namespace culvert::handover
