// A received message, which may be as large as a whole mesh.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/bytes.h"

namespace culvert::control {

// Memory is returned to the system each time this much of a large message has been consumed.
inline constexpr std::size_t kReleaseStepBytes = 4 * kMiB;

// A message is contiguous bytes whose front can be given back while the rest is still being read,
// so that a message and all that is built from it are never in memory together.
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

// Hands the heap's free pages back to the system. It is worth its cost only after megabytes were
// freed.
void ReturnFreeMemory();

}  // namespace culvert::control
