// Accepts connections from a listening socket.
#pragma once

#include <functional>

#include "base/address.h"
#include "base/pinned.h"
#include "base/unique_fd.h"
#include "io/watch.h"

namespace culvert::io {

class Acceptor : Pinned {
 public:
  // The callback gets a non-blocking socket that no loop knows yet, so it may move to another
  // thread. It must not destroy the acceptor.
  using Callback = std::function<void(UniqueFd socket, const SocketAddress& peer)>;

  Acceptor(Loop& loop, UniqueFd listener, Callback on_accept);

  // Takes everything that is queued now. Closing a listener resets what is left in its queue.
  void AcceptQueued();

 private:
  // Returns whether another connection may be queued.
  [[nodiscard]] bool AcceptOne();

  Engine& engine_;
  Callback on_accept_;
  Handle<Watch> watch_;
  bool starved_ = false;
};

}  // namespace culvert::io
