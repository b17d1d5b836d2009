#include "hbone/frame_tracker.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>

namespace culvert::hbone {
namespace {

std::uint32_t BigEndianValue(Bytes bytes) {
  std::uint32_t value = 0;
  for (const std::uint8_t byte : bytes) value = (value << 8U) | byte;
  return value;
}

}  // namespace

std::size_t FrameTracker::Follow(Bytes bytes, bool stop) {
  Bytes rest = bytes;
  while (!rest.empty() && !(stop && between_frames())) {
    const std::size_t wanted = payload_left_ > 0 ? payload_left_ : header_.size() - header_bytes_;
    const Bytes part = rest.first(std::min(wanted, rest.size()));
    rest = rest.subspan(part.size());
    if (payload_left_ > 0) {
      payload_left_ -= static_cast<std::uint32_t>(part.size());
      continue;
    }
    std::ranges::copy(part, std::span(header_).subspan(header_bytes_).begin());
    header_bytes_ += static_cast<std::uint8_t>(part.size());
    if (header_bytes_ == header_.size()) OnHeader();
  }
  return bytes.size() - rest.size();
}

// RFC 9113, section 4.1.
void FrameTracker::OnHeader() {
  constexpr std::uint32_t kStreamIdMask = 0x7fffffff;
  header_bytes_ = 0;
  payload_left_ = BigEndianValue(Bytes(header_).first(3));
  const std::uint8_t type = header_[3];
  const bool has_fields =
      type == NGHTTP2_HEADERS || type == NGHTTP2_CONTINUATION || type == NGHTTP2_PUSH_PROMISE;
  if (!has_fields) return;
  in_header_block_ = (header_[4] & NGHTTP2_FLAG_END_HEADERS) == 0;
  if (type == NGHTTP2_HEADERS) NoteStream(BigEndianValue(Bytes(header_).last(4)) & kStreamIdMask);
}

}  // namespace culvert::hbone
