// Reads protobuf's wire format in place.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/bytes.h"

namespace culvert::xds {

// Walks the string and message fields of a serialised message, skipping its numbers.
class FieldWalker {
 public:
  struct Field {
    int number = 0;
    std::size_t tag_position = 0;
    std::string_view value;
  };

  explicit FieldWalker(std::string_view message)
      : message_(message), input_(AsBytes(message).data(), static_cast<int>(message.size())) {}

  // Returns nullopt at the end of the message, or if it is malformed.
  std::optional<Field> Next() {
    while (!broken_ && position() < message_.size()) {
      const std::size_t tag_position = position();
      const std::uint32_t tag = input_.ReadTag();
      const std::optional<std::size_t> length =
          tag >> 3U == 0 ? std::nullopt : ReadLength(tag & 7U);
      const std::size_t start = position();
      broken_ =
          !length || *length > message_.size() - start || !input_.Skip(static_cast<int>(*length));
      if (!broken_ && (tag & 7U) == kDelimited) {
        return Field{static_cast<int>(tag >> 3U), tag_position,
                     message_.substr(start, length.value_or(0))};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool broken() const { return broken_; }
  [[nodiscard]] std::size_t position() const {
    return static_cast<std::size_t>(input_.CurrentPosition());
  }

 private:
  static constexpr std::uint32_t kVarint = 0;
  static constexpr std::uint32_t kFixed64 = 1;
  static constexpr std::uint32_t kDelimited = 2;
  static constexpr std::uint32_t kFixed32 = 5;

  // Returns how many bytes of the field are left.
  std::optional<std::size_t> ReadLength(std::uint32_t wire_type) {
    if (wire_type == kFixed32) return 4;
    if (wire_type == kFixed64) return 8;
    std::uint64_t number = 0;
    if ((wire_type != kVarint && wire_type != kDelimited) || !input_.ReadVarint64(&number)) {
      return std::nullopt;
    }
    return wire_type == kDelimited ? number : 0;
  }

  std::string_view message_;
  google::protobuf::io::CodedInputStream input_;
  bool broken_ = false;
};

}  // namespace culvert::xds
