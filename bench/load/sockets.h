// Non-blocking TCP sockets, for a program that gives up at its first surprise.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "base/address.h"
#include "base/bytes.h"
#include "base/unique_fd.h"

namespace culvert::load {

// A figure taken while something was failing would be worse than none.
[[noreturn]] void Die(std::string_view message);
// Dies, with errno, if a system call's result is negative.
int Must(int result, std::string_view action);

[[nodiscard]] UniqueFd OpenSocket(const SocketAddress& address);
[[nodiscard]] UniqueFd ListenOn(const SocketAddress& address);
// The connection is still being made.
[[nodiscard]] UniqueFd StartConnecting(const SocketAddress& address);

// How a read or write went.
struct Transfer {
  [[nodiscard]] bool ended() const { return bytes == 0 && error == 0; }
  [[nodiscard]] bool failed() const;  // Having to wait is no failure.

  std::size_t bytes = 0;
  int error = 0;
};

[[nodiscard]] Transfer Receive(const UniqueFd& socket, MutableBytes space);
[[nodiscard]] Transfer Send(const UniqueFd& socket, Bytes bytes);

// One buffer for whatever is being read at the moment.
[[nodiscard]] MutableBytes Scratch();

}  // namespace culvert::load
