#include "handover/runtime.h"

#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <utility>

#include "proxy/workers.h"

namespace culvert::handover {
namespace {

class ThreadRuntime final : public Runtime {
 public:
  explicit ThreadRuntime(proxy::Workers& workers) : workers_(workers) {}

  [[nodiscard]] std::size_t WorkerCount() const override { return workers_.count(); }
  [[nodiscard]] std::vector<std::size_t> WorkerLoads() const override { return workers_.Loads(); }

  void AwaitWorker(std::size_t index, WorkerTask task) override {
    std::promise<void> promise;
    std::future<void> finished = promise.get_future();
    Done done = [promise = std::move(promise)]() mutable { promise.set_value(); };
    workers_.Post(index, [task = std::move(task), done = std::move(done)](
                             proxy::Worker& worker) mutable { task(worker, std::move(done)); });
    finished.get();
  }

  [[nodiscard]] Instant Now() const override { return std::chrono::steady_clock::now(); }

  bool Sleep(const std::stop_token& stop, Duration time) override {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
    return !stop.stop_requested();
  }

 private:
  proxy::Workers& workers_;
};

}  // namespace

std::unique_ptr<Runtime> MakeThreadRuntime(proxy::Workers& workers) {
  return std::make_unique<ThreadRuntime>(workers);
}

}  // namespace culvert::handover
