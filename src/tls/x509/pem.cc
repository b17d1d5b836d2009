#include "tls/x509/pem.h"

#include <openssl/crypto.h>

#include <algorithm>

namespace culvert::tls {
namespace {

constexpr std::string_view kDashes = "-----";
// The bounds keep the work linear in a text that has no line breaks. A longer word is split.
constexpr std::size_t kMaxMarkerBytes = 80;
constexpr std::size_t kMaxWordBytes = 64;
// These are white space, and the bytes of a byte-order mark and of a no-break space.
constexpr std::string_view kPadding = " \t\r\n\xef\xbb\xbf\xc2\xa0";

std::string_view TakeFirst(std::string_view& text, std::size_t size) {
  const std::string_view first = text.substr(0, size);
  text.remove_prefix(first.size());
  return first;
}

// `text` starts with the dashes of a BEGIN or END marker.
std::string_view TakeMarker(std::string_view& text) {
  const std::string_view start = text.substr(0, kMaxMarkerBytes);
  const std::size_t closing = std::min(start.find(kDashes, kDashes.size()), start.size());
  return TakeFirst(text, std::min(closing + kDashes.size(), start.find_first_of("\r\n")));
}

}  // namespace

TidyPem::TidyPem(std::string_view text) {
  // Each piece gains one newline. A string that grew would free its old buffer without wiping it.
  text_.reserve(2 * text.size());
  bool in_block = false;
  while (true) {
    TakeFirst(text, text.find_first_not_of(kPadding));
    if (text.empty()) return;
    if (const bool begins = text.starts_with("-----BEGIN ");
        begins || (in_block && text.starts_with("-----END "))) {
      text_.append(TakeMarker(text)) += '\n';
      in_block = begins;
    } else if (in_block) {
      const std::string_view word = text.substr(0, kMaxWordBytes);
      const std::size_t size =
          std::min({word.size(), word.find_first_of(kPadding), word.find('-', 1)});
      text_.append(TakeFirst(text, size)) += '\n';
    } else {
      TakeFirst(text, text.find_first_of("\r\n"));
    }
  }
}

TidyPem::~TidyPem() { OPENSSL_cleanse(text_.data(), text_.size()); }

std::string_view EncodingHint(std::string_view content) {
  using namespace std::string_view_literals;
  if (content.contains("B\0E\0G\0I\0N"sv)) return ": it is UTF-16; save it as UTF-8";
  if (content.starts_with("\x30\x81") || content.starts_with("\x30\x82")) {
    return ": it looks like DER; convert it to PEM";
  }
  return {};
}

}  // namespace culvert::tls
