// Asks the kernel who is at the other end of a loopback connection.
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "inpod/socket_table.h"

namespace culvert::admin {

// Finds the other end of an accepted connection. Fails unless a process still holds that end.
[[nodiscard]] Result<inpod::SocketEntry> ClientOf(int accepted);

// Returns whether the user is root or this process's.
[[nodiscard]] bool IsPrivileged(uid_t user);

}  // namespace culvert::admin
