#include "admin/http/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>
#include <utility>

#include "base/bytes.h"
#include "base/check.h"
#include "base/pinned.h"

namespace culvert::admin {
namespace {

class Deflater : Pinned {
 public:
  Deflater() {
    constexpr int kWithGzipHeader = 16;
    constexpr int kDefaultMemoryLevel = 8;
    // Our pages repeat themselves so much that the fastest level loses little.
    CULVERT_CHECK(deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kWithGzipHeader,
                               kDefaultMemoryLevel, Z_DEFAULT_STRATEGY) == Z_OK);
  }
  ~Deflater() { deflateEnd(&stream_); }

  void Append(std::string& out, std::string_view piece, bool last) {
    stream_.next_in = AsBytes(piece).data();
    stream_.avail_in = static_cast<uInt>(piece.size());
    for (stream_.avail_out = 0; stream_.avail_out == 0;) {
      stream_.next_out = buffer_.data();
      stream_.avail_out = static_cast<uInt>(buffer_.size());
      CULVERT_CHECK(deflate(&stream_, last ? Z_FINISH : Z_NO_FLUSH) != Z_STREAM_ERROR);
      out += AsText(Bytes(buffer_).first(buffer_.size() - stream_.avail_out));
    }
  }

 private:
  z_stream stream_{};
  std::array<std::uint8_t, 16 * kKiB> buffer_{};
};

}  // namespace

BodySource Gzipped(BodySource source) {
  return [source = std::move(source),
          deflater = std::make_unique<Deflater>()](std::string& out) mutable {
    std::string piece;
    const bool more = source(piece);
    deflater->Append(out, piece, !more);
    return more;
  };
}

}  // namespace culvert::admin
