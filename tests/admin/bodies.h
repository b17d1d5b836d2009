// Reading response bodies in tests.
#pragma once

#include <gtest/gtest.h>
#include <zlib.h>

#include <string>

#include "admin/http/message.h"
#include "base/bytes.h"

namespace culvert::admin {

inline std::string WholeBody(BodySource source) {
  std::string body;
  while (source(body)) {
  }
  return body;
}

inline std::string Gunzip(std::string compressed) {
  std::string plain(4 * kMiB, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(compressed.data()),
                  .avail_in = static_cast<uInt>(compressed.size()),
                  .next_out = reinterpret_cast<Bytef*>(plain.data()),
                  .avail_out = static_cast<uInt>(plain.size())};
  EXPECT_EQ(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
  EXPECT_EQ(inflate(&stream, Z_FINISH), Z_STREAM_END);
  plain.resize(stream.total_out);
  inflateEnd(&stream);
  return plain;
}

}  // namespace culvert::admin
