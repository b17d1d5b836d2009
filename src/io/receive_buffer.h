// The size of the kernel's receive buffer, for a socket whose peer is in the same pod.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "base/time.h"

namespace culvert::io {

// Left to itself the kernel grows it to megabytes, and a sender gets that far ahead of a slow
// reader. But with a small one, each of our reads opens the window and so sends the application's
// next packets, at our cost. So it is small until the connection has shown itself to be fast.
class ReceiveBuffer {
 public:
  enum class Stage : std::uint8_t {
    kUnmanaged,
    // A size that is set before the handshake would limit the window's scale for good, and most
    // connections never need one.
    kUnset,
    kSmall,
    kLarge,
  };

  [[nodiscard]] Stage stage() const { return stage_; }
  void SetStage(Stage stage) { stage_ = stage; }
  // Tells whether the connection has shown itself to be fast, even if its buffer is unmanaged.
  [[nodiscard]] bool fast() const { return fast_; }

  // Returns the size to ask for, if it has changed. The kernel doubles it. The connection counts as
  // fast only if `reserve()` then finds the memory for that.
  template <typename Reserve>
  [[nodiscard]] std::optional<std::size_t> NoteRead(std::size_t bytes, Instant now,
                                                    const Reserve& reserve) {
    if (fast_) return std::nullopt;
    const auto second =
        static_cast<std::uint16_t>(now.time_since_epoch() / std::chrono::seconds(1));
    if (second != second_) bytes_in_second_ = 0;
    second_ = second;
    bytes_in_second_ += static_cast<std::uint32_t>(bytes);
    if (bytes_in_second_ >= kBytesBeforeLarge) {
      bytes_in_second_ = 0;
      fast_ = reserve();
    }
    if (stage_ == Stage::kUnset && bytes_in_second_ >= kBytesBeforeSmall) {
      stage_ = Stage::kSmall;
      return kSmallBytes;
    }
    if (stage_ != Stage::kSmall || !fast_) return std::nullopt;
    stage_ = Stage::kLarge;
    return kLargeBytes;
  }

 private:
  static constexpr std::size_t kSmallBytes = 256 * kKiB;
  static constexpr std::size_t kLargeBytes = 4 * kMiB;
  // Both count the bytes that are read within one second.
  static constexpr std::size_t kBytesBeforeSmall = 12 * kKiB;
  static constexpr std::size_t kBytesBeforeLarge = 16 * kMiB;

  std::uint32_t bytes_in_second_ = 0;
  std::uint16_t second_ = 0;
  Stage stage_ = Stage::kUnmanaged;
  bool fast_ = false;
};

}  // namespace culvert::io
