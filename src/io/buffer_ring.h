// Receive buffers that io_uring picks from as data arrives, so that an idle socket holds none.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/error.h"
#include "io/kernel_engine.h"

struct io_uring;

namespace culvert::io {

// It must outlive the ring that it is registered with.
class BufferRing {
 public:
  // `count` is a power of two.
  BufferRing(std::uint16_t group, std::uint16_t count, std::size_t buffer_bytes);

  [[nodiscard]] Result<> Register(io_uring& ring);

  [[nodiscard]] std::uint16_t group() const { return group_; }
  [[nodiscard]] std::size_t buffer_bytes() const { return buffer_bytes_; }
  [[nodiscard]] MutableBytes Buffer(std::uint16_t id) const {
    return buffers_.bytes().subspan(id * buffer_bytes_, buffer_bytes_);
  }
  // Lets the kernel fill the buffer again.
  void Return(std::uint16_t id);

 private:
  std::uint16_t group_;
  std::uint16_t count_;
  std::uint16_t tail_ = 0;
  std::size_t buffer_bytes_;
  Mapping entries_;
  Mapping buffers_;
};

}  // namespace culvert::io
