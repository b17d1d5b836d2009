#include "handover/transport.h"

#include <openssl/crypto.h>

namespace culvert::handover {
namespace {

void WipeAndFree(std::vector<std::uint8_t>* bytes) {
  if (!bytes->empty()) OPENSSL_cleanse(bytes->data(), bytes->size());
  delete bytes;
}

}  // namespace

MessageBuffer::MessageBuffer(std::size_t size)
    : bytes_(new std::vector<std::uint8_t>(size), WipeAndFree) {}

}  // namespace culvert::handover
