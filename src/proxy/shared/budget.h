// The node's budgets of memory and descriptors, and the rule by which pods share them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/pinned.h"

namespace culvert::proxy {

struct Amount {
  std::int64_t bytes = 0;
  std::int64_t descriptors = 0;
};

// This counts what one pod, or the whole node, holds on all workers. It has a cache line to itself.
class alignas(64) Usage {
 public:
  void Add(const Amount& change);
  [[nodiscard]] Amount Read() const;
  // Returns how many of the bytes are in queues.
  void AddQueued(std::int64_t change);
  [[nodiscard]] std::int64_t queued_bytes() const {
    return queued_bytes_.load(std::memory_order_relaxed);
  }
  // These count the memory that sockets hold, and that is reserved for their large buffers.
  [[nodiscard]] std::atomic<std::int64_t>& socket_bytes() { return socket_bytes_; }
  [[nodiscard]] std::atomic<std::int64_t>& reserved_bytes() { return reserved_bytes_; }

 private:
  std::atomic<std::int64_t> socket_bytes_ = 0;
  std::atomic<std::int64_t> reserved_bytes_ = 0;
  std::atomic<std::int64_t> bytes_ = 0;
  std::atomic<std::int64_t> descriptors_ = 0;
  std::atomic<std::int64_t> queued_bytes_ = 0;
};

// A pod's pressure compares what it holds with what is still free. So one pod may take most of a
// budget, never all of it, and the more a pod holds the sooner it is stopped.
enum class Pressure : std::uint8_t {
  kNone,
  kSlowed,     // It holds more than is free: alone, a half.
  kRefused,    // More than three times that: alone, three quarters.
  kExhausted,  // More than seven times: alone, seven eighths.
};

[[nodiscard]] Pressure PressureOn(std::int64_t held, std::int64_t free);
// Returns how much a pod must give back to be no longer exhausted.
[[nodiscard]] std::int64_t Excess(std::int64_t held, std::int64_t free);

// Returns the process's limit on open files, less what the proxy keeps for itself.
[[nodiscard]] std::int64_t DescriptorBudget();

// Any thread may use it.
class NodeBudget : Pinned {
 public:
  // Options explains `socket_bytes_per_charged_byte`.
  explicit NodeBudget(const Amount& capacity, std::size_t socket_bytes_per_charged_byte = 1)
      : capacity_(capacity), socket_bytes_per_charged_byte_(socket_bytes_per_charged_byte) {}

  [[nodiscard]] const Amount& capacity() const { return capacity_; }
  [[nodiscard]] Usage& used() { return used_; }
  [[nodiscard]] Amount Free() const;
  // Returns what a pod is charged for so much of the kernel's memory.
  [[nodiscard]] std::size_t ChargeForSockets(std::size_t bytes) const {
    return bytes / socket_bytes_per_charged_byte_;
  }
  [[nodiscard]] std::size_t SocketBytesFor(std::size_t charge) const {
    return charge * socket_bytes_per_charged_byte_;
  }

 private:
  Usage used_;
  Amount capacity_;
  std::size_t socket_bytes_per_charged_byte_;
};

}  // namespace culvert::proxy
