#include "hbone/frame_gate.h"

#include <nghttp2/nghttp2.h>

namespace culvert::hbone {
namespace {

// This has room for the longest request that is allowed, in frames of the smallest size.
constexpr std::uint32_t kMaxKeptBytes = 65 * kKiB;
constexpr std::uint8_t kMaxKeptFrames = 5;

std::uint32_t BigEndianValue(Bytes bytes) {
  std::uint32_t value = 0;
  for (const std::uint8_t byte : bytes) value = (value << 8U) | byte;
  return value;
}

}  // namespace

void AppendNumber(std::string& out, std::uint64_t value, unsigned bytes) {
  while (bytes-- > 0) out.push_back(static_cast<char>(value >> (8 * bytes)));
}

std::string FrameHead(std::size_t length, std::uint8_t type, std::uint8_t flags,
                      std::int32_t stream_id) {
  std::string head;
  AppendNumber(head, length, 3);
  AppendNumber(head, type, 1);
  AppendNumber(head, flags, 1);
  AppendNumber(head, static_cast<std::uint32_t>(stream_id), 4);
  return head;
}

std::size_t FrameGate::Follow(Bytes bytes) {
  for (Bytes rest = bytes; !rest.empty();) {
    const std::size_t wanted = payload_left_ > 0 ? payload_left_ : header_.size() - header_bytes_;
    const Bytes part = rest.first(std::min(wanted, rest.size()));
    rest = rest.subspan(part.size());
    if (payload_left_ > 0) {
      payload_left_ -= static_cast<std::uint32_t>(part.size());
    } else {
      std::ranges::copy(part, std::span(header_).subspan(header_bytes_).begin());
      header_bytes_ += static_cast<std::uint8_t>(part.size());
      if (header_bytes_ == header_.size()) OnHeader();
    }
    if (header_bytes_ == 0 && payload_left_ == 0) {
      OnFrameEnd();
      return bytes.size() - rest.size();
    }
  }
  return bytes.size();
}

void FrameGate::OnHeader() {
  header_bytes_ = 0;
  payload_left_ = BigEndianValue(Bytes(header_).first(3));
  const bool continues = type() == NGHTTP2_CONTINUATION;
  if (in_header_block_ != continues) overlong_ = true;  // nghttp2 will refuse it at once.
  in_header_block_ = (continues || type() == NGHTTP2_HEADERS || type() == NGHTTP2_PUSH_PROMISE) &&
                     (flags() & NGHTTP2_FLAG_END_HEADERS) == 0;
  if (overlong_ || (type() == NGHTTP2_DATA && (flags() & NGHTTP2_FLAG_PADDED) == 0)) return;
  kept_bytes_ += payload_left_;
  overlong_ = ++kept_frames_ > kMaxKeptFrames || kept_bytes_ > kMaxKeptBytes;
}

void FrameGate::OnFrameEnd() {
  if (in_header_block_) return;
  if (type() == NGHTTP2_HEADERS || type() == NGHTTP2_CONTINUATION) NoteStream(stream_id());
  kept_bytes_ = kept_frames_ = 0;
  overlong_ = false;
}

std::uint32_t FrameGate::stream_id() const {
  constexpr std::uint32_t kStreamIdMask = 0x7fffffff;
  return BigEndianValue(Bytes(header_).last(4)) & kStreamIdMask;
}

// The rest of a DATA frame is as good as a frame of its own.
std::string FrameGate::Unparsed() const {
  if (!kept_.empty() || payload_left_ == 0) return kept_;
  return FrameHead(payload_left_, NGHTTP2_DATA, flags(), static_cast<std::int32_t>(stream_id()));
}

}  // namespace culvert::hbone
