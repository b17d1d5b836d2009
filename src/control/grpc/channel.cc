#include "control/grpc/channel.h"

#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <pthread.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <mutex>
#include <thread>
#include <utility>

#include "control/grpc/call.h"
#include "control/grpc/connection.h"
#include "control/grpc/library_logs.h"

namespace culvert::control {
namespace {

grpc_completion_queue* MakeQueue() {
  // gRPC is never shut down, because that would only race with the process's exit.
  static std::once_flag once;
  std::call_once(once, [] {
    RouteLibraryLogs();
    // Distributions build Abseil with its debugging of locks, whose tables take a megabyte.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc_init();
  });
  return grpc_completion_queue_create_for_next(nullptr);
}

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(boost::asio::io_context& io, ChannelOptions options)
      : options_(std::move(options)),
        scheduler_(MakeScheduler(io)),
        trust_(options_),
        context_{io, *scheduler_, options_, trust_, next_address_, nullptr} {}

  ~GrpcChannel() override {
    if (context_.queue == nullptr) return;
    grpc_completion_queue_shutdown(context_.queue);
    poller_.join();
    grpc_completion_queue_destroy(context_.queue);
  }

  std::unique_ptr<Call> Start(std::string_view method, CallHandlers handlers) override {
    if (context_.queue == nullptr) {
      context_.queue = MakeQueue();
      poller_ = std::thread([this] { Poll(); });
    }
    std::shared_ptr<Connection> connection = connection_.lock();
    if (!connection || !connection->usable()) {
      connection = std::make_shared<Connection>(context_);
      connection_ = connection;
    }
    return StartGrpcCall(context_, std::move(connection), method, std::move(handlers));
  }

 private:
  // gRPC does its I/O on the thread that waits here. Our own code runs only on the control thread.
  void Poll() const {
    ::pthread_setname_np(::pthread_self(), "culvert-grpc");
    while (true) {
      const grpc_event event =
          grpc_completion_queue_next(context_.queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr);
      if (event.type != GRPC_OP_COMPLETE) return;
      boost::asio::post(
          context_.io,
          [completion = std::unique_ptr<Completion>(static_cast<Completion*>(event.tag)),
           ok = event.success != 0] { (*completion)(ok); });
    }
  }

  ChannelOptions options_;
  std::unique_ptr<Scheduler> scheduler_;
  ServerTrust trust_;
  std::size_t next_address_ = 0;
  ChannelContext context_;
  std::weak_ptr<Connection> connection_;
  std::thread poller_;
};

}  // namespace

Result<std::unique_ptr<Channel>> MakeGrpcChannel(boost::asio::io_context& io,
                                                 ChannelOptions options) {
  std::vector<Header> headers = options.headers;
  headers.emplace_back("clusterid", options.cluster_id);
  for (const Header& header : headers) {
    if (const Result<> valid = CheckHeader(header); !valid) return std::unexpected(valid.error());
  }
  return std::make_unique<GrpcChannel>(io, std::move(options));
}

}  // namespace culvert::control
