// What a fuzz target is made of. It reports a broken invariant with CULVERT_CHECK.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/check.h"
#include "base/cursor.h"

namespace culvert::fuzz {

// Never runs dry: past the end, numbers are zero and runs are short. So every input means
// something.
class Input {
 public:
  // What parts one piece from the next. Unlike a length, it survives edits of the piece.
  static constexpr std::string_view kSeparator = "\n~~\n";

  explicit Input(Bytes bytes) : cursor_(bytes) {}

  [[nodiscard]] bool empty() const { return cursor_.rest().empty(); }
  [[nodiscard]] std::uint8_t U8() { return cursor_.TakeU8().value_or(0); }
  [[nodiscard]] std::uint16_t U16() {
    const unsigned high = U8();
    return static_cast<std::uint16_t>((high << 8U) | U8());
  }
  [[nodiscard]] bool Flag() { return (U8() & 1U) != 0; }
  [[nodiscard]] Bytes Take(std::size_t count) {
    return *cursor_.Take(std::min(count, cursor_.rest().size()));
  }
  // A length in one byte, and that many bytes.
  [[nodiscard]] Bytes Run() { return Take(U8()); }
  // Up to the next separator. A copy, so that the sanitizer sees a read past either end.
  [[nodiscard]] std::string Piece() {
    std::string piece(AsText(Take(AsText(cursor_.rest()).find(kSeparator))));
    static_cast<void>(Take(kSeparator.size()));
    return piece;
  }

 private:
  Cursor cursor_;
};

using Target = void (*)(Input&);

// Usage, at namespace scope: const fuzz::Registration kSocks5("socks5", FuzzSocks5);
struct Registration {
  Registration(std::string_view name, Target target) noexcept;
};

[[nodiscard]] const std::map<std::string_view, Target>& Targets();
// Runs one input with the logs off.
void Run(Target target, Bytes input);

}  // namespace culvert::fuzz
