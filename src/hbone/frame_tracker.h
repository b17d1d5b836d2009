// Follows where received HTTP/2 frames begin and end, which nghttp2 does not tell.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace culvert::hbone {

inline constexpr std::size_t kFrameHeaderBytes = 9;

// It judges nothing: nghttp2 is given the same bytes.
class FrameTracker {
 public:
  // The first frame follows `preamble_bytes`.
  explicit FrameTracker(std::uint32_t preamble_bytes) : payload_left_(preamble_bytes) {}

  // Follows all of `bytes`, or with `stop`, only until between_frames(). Returns how many.
  [[nodiscard]] std::size_t Follow(Bytes bytes, bool stop);

  void NoteStream(std::uint32_t id) { highest_stream_id_ = std::max(highest_stream_id_, id); }

  // A header block counts as one frame.
  [[nodiscard]] bool between_frames() const {
    return payload_left_ == 0 && header_bytes_ == 0 && !in_header_block_;
  }
  // Of any HEADERS frame, whatever became of it.
  [[nodiscard]] std::uint32_t highest_stream_id() const { return highest_stream_id_; }

 private:
  void OnHeader();

  std::uint32_t payload_left_;
  std::uint32_t highest_stream_id_ = 0;
  std::array<std::uint8_t, kFrameHeaderBytes> header_{};
  std::uint8_t header_bytes_ = 0;
  bool in_header_block_ = false;
};

}  // namespace culvert::hbone
