// Moving bytes between two sockets inside the kernel.
#pragma once

#include <cstddef>

#include "base/unique_fd.h"
#include "io/byte_queue.h"
#include "io/engine.h"

namespace culvert::io {

// One pipe serves all of a thread's sockets, because it is empty again after every call. So no
// connection holds descriptors of its own for it, or bytes that only the kernel knows of.
// io_uring would run splice() on a thread of its own, so both engines call it directly.
class SplicePipe {
 public:
  // See Engine::Forward().
  [[nodiscard]] Forwarded Forward(int from, int to, std::size_t limit, ByteQueue& overflow);
  [[nodiscard]] bool usable() const { return static_cast<bool>(read_end_); }

 private:
  [[nodiscard]] bool Open();
  void Empty(std::size_t bytes, ByteQueue& into);

  UniqueFd read_end_;
  UniqueFd write_end_;
};

}  // namespace culvert::io
