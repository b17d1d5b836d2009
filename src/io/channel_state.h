// The state of a channel as plain data, from which another process carries it on.
#pragma once

#include <cstdint>
#include <variant>

#include "base/shared_bytes.h"
#include "base/unique_fd.h"
#include "io/receive_buffer.h"

namespace culvert::io {

struct SocketState {
  UniqueFd fd;
  SharedBytes unsent;
  bool reading_over = false;
  bool finish_asked = false;
  bool end_sent = false;
  bool writes_refused = false;  // The peer has closed, and that has been reported.
  bool monitored = false;
  ReceiveBuffer::Stage receive_buffer = ReceiveBuffer::Stage::kUnmanaged;
};

// A stream's state travels with its tunnel's, so its reader only names it.
struct StreamReference {
  std::uint32_t tunnel_index = 0;
  std::uint32_t stream_id = 0;

  auto operator<=>(const StreamReference&) const = default;
};

// This stands for a stream that has closed cleanly and left its tunnel.
struct ClosedStream {
  bool finished = false;
};

// The first alternative stands for a channel that has failed and is gone.
using ChannelState = std::variant<std::monostate, SocketState, StreamReference, ClosedStream>;

}  // namespace culvert::io
