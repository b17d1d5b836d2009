#include "io/buffer_ring.h"

#include <liburing.h>

#include <atomic>

namespace culvert::io {

BufferRing::BufferRing(std::uint16_t group, std::uint16_t count, std::size_t buffer_bytes)
    : group_(group),
      count_(count),
      buffer_bytes_(buffer_bytes),
      entries_(count * sizeof(io_uring_buf)),
      buffers_(count * buffer_bytes) {}

Result<> BufferRing::Register(io_uring& ring) {
  io_uring_buf_reg registration{};
  registration.ring_addr = reinterpret_cast<std::uintptr_t>(entries_.bytes().data());
  registration.ring_entries = count_;
  registration.bgid = group_;
  if (const int result = io_uring_register_buf_ring(&ring, &registration, 0); result < 0) {
    return FailErrno("io_uring_register of a buffer ring", -result);
  }
  for (std::uint16_t id = 0; id < count_; ++id) Return(id);
  return {};
}

// This avoids io_uring_buf_ring_add(): compiled as C++, some versions of the kernel's header put
// the array of entries at the wrong offset.
void BufferRing::Return(std::uint16_t id) {
  const std::span entries(reinterpret_cast<io_uring_buf*>(entries_.bytes().data()), count_);
  io_uring_buf& entry = entries[tail_ & (count_ - 1U)];
  entry.addr = reinterpret_cast<std::uintptr_t>(Buffer(id).data());
  entry.len = static_cast<std::uint32_t>(buffer_bytes_);
  entry.bid = id;
  // The ring's tail lies over the first entry's reserved field.
  std::atomic_ref(entries[0].resv).store(++tail_, std::memory_order_release);
}

}  // namespace culvert::io
