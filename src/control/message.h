// A received message, which may be as large as a whole mesh.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/bytes.h"

namespace culvert::control {

// How much of a large message is used up between two returns of memory to the system.
inline constexpr std::size_t kReleaseStepBytes = 4 * kMiB;

// Contiguous bytes whose front can be given back while the rest is still being read, so that a
// message and all that is built from it are never in memory together.
class Message {
 public:
  // Takes up memory only as it is filled.
  explicit Message(std::size_t capacity);
  explicit Message(std::string_view bytes);

  void Append(std::string_view bytes);
  [[nodiscard]] std::string_view bytes() const { return {data_.get(), size_}; }
  // The first `count` bytes will not be read again.
  void Discard(std::size_t count);
  // Overwrites the bytes, for a message that held a key.
  void Wipe();

 private:
  std::unique_ptr<char[]> data_;  // NOLINT(*-avoid-c-arrays): a container would touch every page.
  std::size_t capacity_;
  std::size_t size_ = 0;
  std::size_t discarded_ = 0;
};

// Hands the heap's free pages back to the system. Worth its cost only after megabytes were freed.
void ReturnFreeMemory();

}  // namespace culvert::control
