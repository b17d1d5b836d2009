#include "tls/x509/openssl.h"

#include <openssl/buffer.h>
#include <openssl/err.h>

#include <limits>
#include <utility>

#include "base/check.h"

namespace culvert::tls {

std::unexpected<Error> FailOpenSsl(std::string_view action) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return Fail("{}: {}", action, reason == nullptr ? "OpenSSL gave no reason" : reason);
}

OwnedBio ReadingBio(std::string_view text) {
  if (std::cmp_greater(text.size(), std::numeric_limits<int>::max())) return nullptr;
  return OwnedBio(BIO_new_mem_buf(text.empty() ? "" : text.data(), static_cast<int>(text.size())));
}

OwnedBio WritingBio() {
  OwnedBio bio(BIO_new(BIO_s_mem()));
  CULVERT_CHECK(bio != nullptr);
  return bio;
}

std::string BioText(BIO* bio) {
  BUF_MEM* memory = nullptr;
  BIO_ctrl(bio, BIO_C_GET_BUF_MEM_PTR, 0, static_cast<void*>(&memory));
  return memory->length == 0 ? std::string() : std::string(memory->data, memory->length);
}

}  // namespace culvert::tls
