// A machine's firewall and routing rules may judge a connection by the user who made its socket.
#pragma once

#include <sys/types.h>

#include <optional>

#include "base/pinned.h"
#include "inpod/network.h"

namespace culvert::inpod {

// While it lives, this thread's new sockets belong to the user whose connection the request carries
// on. It does nothing in a pod, or without CAP_SETUID.
class ActingUser : Pinned {
 public:
  ActingUser(const Pod& pod, const DialRequest& request);
  ~ActingUser();

 private:
  std::optional<uid_t> own_;
};

}  // namespace culvert::inpod
