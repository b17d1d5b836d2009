// PEM as people save and paste it.
#pragma once

#include <string>
#include <string_view>

#include "base/pinned.h"

namespace culvert::tls {

// Holds the blocks of a text in the layout that OpenSSL reads. OpenSSL would silently skip a block
// that is indented, follows a byte-order mark, or shares a line with the block before it. A block
// whose first line is commented out stays skipped. The copy is wiped, since it may hold a key.
class TidyPem : Pinned {
 public:
  explicit TidyPem(std::string_view text);
  ~TidyPem();

  [[nodiscard]] std::string_view text() const { return text_; }

 private:
  std::string text_;
};

// Returns the end of an error message for a file that is UTF-16 or DER, and otherwise nothing.
[[nodiscard]] std::string_view EncodingHint(std::string_view content);

}  // namespace culvert::tls
