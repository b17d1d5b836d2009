// A filter before nghttp2, which passes bytes on only up to a point where a successor could resume.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace culvert::hbone {

inline constexpr std::size_t kFrameHeaderBytes = 9;

// RFC 9113, section 4.1, defines the frame header.
[[nodiscard]] std::string FrameHead(std::size_t length, std::uint8_t type, std::uint8_t flags,
                                    std::int32_t stream_id);
// Reads a number in network byte order.
void AppendNumber(std::string& out, std::uint64_t value, unsigned bytes);

// DATA without padding passes as it comes. Any other frame, or header block, is buffered until it
// is whole, unless it is longer than an honest one would be. The gate validates nothing: nghttp2
// does.
class FrameGate {
 public:
  // The first frame follows `preamble_bytes`.
  explicit FrameGate(std::uint32_t preamble_bytes) : payload_left_(preamble_bytes) {}

  // Calls `parse` with each run of bytes that is due. A run never reaches beyond one frame or
  // header block, so the caller can stop after any of them: once `parse` returns false, the rest is
  // dropped and the gate is of no more use.
  template <typename Parse>
  void Pass(Bytes bytes, const Parse& parse) {
    while (!bytes.empty()) {
      const Bytes run = bytes.first(Follow(bytes));
      bytes = bytes.subspan(run.size());
      if (keeping()) {
        kept_ += AsText(run);
        continue;
      }
      if (!kept_.empty()) {
        std::string earlier;
        earlier.swap(kept_);
        if (!parse(AsBytes(earlier))) return;
      }
      if (!parse(run)) return;
    }
  }

  // Returns the memory that holds the buffered bytes.
  [[nodiscard]] std::size_t footprint() const { return kept_.empty() ? 0 : kept_.capacity(); }

  // Tells whether Unparsed() can describe the parser's position.
  [[nodiscard]] bool resumable() const { return !overlong_; }
  // Returns the bytes that bring a parser from between two frames to the present position.
  [[nodiscard]] std::string Unparsed() const;

  // Returns the highest stream id of any header block that has passed, even a refused one.
  [[nodiscard]] std::uint32_t highest_stream_id() const { return highest_stream_id_; }
  void NoteStream(std::uint32_t id) { highest_stream_id_ = std::max(highest_stream_id_, id); }

 private:
  // Consumes bytes up to the end of a frame at most, and returns how many.
  [[nodiscard]] std::size_t Follow(Bytes bytes);
  [[nodiscard]] bool keeping() const {
    return !overlong_ && (header_bytes_ > 0 || kept_frames_ > 0);
  }
  void OnHeader();
  void OnFrameEnd();
  [[nodiscard]] std::uint8_t type() const { return header_[3]; }
  [[nodiscard]] std::uint8_t flags() const { return header_[4]; }
  [[nodiscard]] std::uint32_t stream_id() const;

  std::string kept_;
  std::uint32_t payload_left_;
  std::uint32_t highest_stream_id_ = 0;
  // This is the size of the frame or header block that is being buffered.
  std::uint32_t kept_bytes_ = 0;
  std::uint8_t kept_frames_ = 0;
  std::array<std::uint8_t, kFrameHeaderBytes> header_{};
  std::uint8_t header_bytes_ = 0;
  bool in_header_block_ = false;
  bool overlong_ = false;
};

}  // namespace culvert::hbone
