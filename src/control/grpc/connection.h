// One connection to a server, shared by the calls that overlap on it.
#pragma once

#include <grpc/grpc.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/pinned.h"
#include "base/unique_fd.h"
#include "control/channel.h"
#include "control/channel_options.h"
#include "control/grpc/server_trust.h"
#include "control/scheduler.h"

namespace culvert::control {

// A channel lends these to its connections and calls.
struct ChannelContext {
  boost::asio::io_context& io;
  Scheduler& scheduler;
  const ChannelOptions& options;
  ServerTrust& trust;
  // This indexes the server's address to try first. Each failed attempt advances it.
  std::size_t& next_address;
  // Each tag is a Completion on the heap, which the channel runs on the control thread and frees.
  grpc_completion_queue* queue;
};

using Completion = std::move_only_function<void(bool ok)>;

class Connection : public std::enable_shared_from_this<Connection>, Pinned {
 public:
  explicit Connection(const ChannelContext& context);
  ~Connection();

  // Returns whether the attempt to connect is over. It has then left either a channel or a fault.
  [[nodiscard]] bool settled() const { return channel_ != nullptr || fault_.has_value(); }
  // Call this only while the connection is not settled.
  void WhenSettled(std::move_only_function<void()> task) { waiting_.push_back(std::move(task)); }
  [[nodiscard]] grpc_channel* channel() const { return channel_; }
  // The fault is set if we gave the connection up, for a reason that gRPC cannot know.
  [[nodiscard]] const std::optional<CallEnd>& fault() const { return fault_; }

  // Makes new calls use another connection.
  void Retire() { retired_ = true; }
  [[nodiscard]] bool usable() const { return !retired_ && !fault_; }

  void OnMessageDelivered(std::size_t bytes);
  // Returns whether part of a message has arrived.
  [[nodiscard]] bool receiving() const;

 private:
  [[nodiscard]] Result<std::unique_ptr<Pending>> OpenBridge();
  void StartTimeout(Duration limit, std::string_view activity);
  void Settle(Result<UniqueFd> socket);
  [[nodiscard]] bool Admit(std::size_t bytes);
  [[nodiscard]] std::size_t CallCount() const;

  const ChannelContext& context_;
  std::size_t first_address_;
  std::unique_ptr<Pending> bridge_;
  std::unique_ptr<Pending> deadline_;
  std::vector<std::move_only_function<void()>> waiting_;
  grpc_channel* channel_ = nullptr;
  std::optional<CallEnd> fault_;
  std::size_t undelivered_bytes_ = 0;
  bool retired_ = false;
};

}  // namespace culvert::control
