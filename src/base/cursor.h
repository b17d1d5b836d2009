// The checked reader that every binary parser goes through.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/bytes.h"

namespace culvert {

// Reads big-endian fields off the front of a buffer. A read past the end consumes nothing.
class Cursor {
 public:
  explicit Cursor(Bytes input) : rest_(input) {}

  [[nodiscard]] std::optional<Bytes> Take(std::size_t count) {
    if (count > rest_.size()) return std::nullopt;
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  [[nodiscard]] std::optional<std::uint8_t> TakeU8() { return TakeNumber<std::uint8_t>(1); }
  [[nodiscard]] std::optional<std::uint16_t> TakeU16() { return TakeNumber<std::uint16_t>(2); }
  [[nodiscard]] std::optional<std::uint32_t> TakeU24() { return TakeNumber<std::uint32_t>(3); }
  [[nodiscard]] std::optional<std::uint32_t> TakeU32() { return TakeNumber<std::uint32_t>(4); }

  [[nodiscard]] Bytes rest() const { return rest_; }

 private:
  template <typename Number>
  std::optional<Number> TakeNumber(std::size_t width) {
    const std::optional<Bytes> field = Take(width);
    if (!field) return std::nullopt;
    std::uint32_t value = 0;
    for (const std::uint8_t byte : *field) value = (value << 8U) | byte;
    return static_cast<Number>(value);
  }

  Bytes rest_;
};

}  // namespace culvert
