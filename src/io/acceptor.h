// Accepts connections from a listening socket.
#pragma once

#include <functional>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "io/watch.h"

namespace culvert::io {

class Acceptor final : Task, Pinned {
 public:
  // The callback gets a non-blocking socket that no loop knows yet, so it may move to another
  // thread. It must not destroy the acceptor.
  using Callback = std::function<void(UniqueFd socket, const SocketAddress& peer)>;

  Acceptor(Loop& loop, UniqueFd listener, Callback on_accept);
  ~Acceptor() override = default;

  // Takes everything that is queued now. Closing a listener resets what is left in its queue.
  void AcceptQueued();

 private:
  void RunTask() override;
  // Returns whether another connection may be queued.
  [[nodiscard]] bool AcceptOne();

  Loop& loop_;
  Callback on_accept_;
  Handle<Watch> watch_;
  int left_in_batch_ = 0;
  bool starved_ = false;
};

}  // namespace culvert::io
