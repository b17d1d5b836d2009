#include "handover/transport.h"

#include <openssl/crypto.h>

#include <algorithm>

namespace culvert::handover {
namespace {

void Wipe(std::vector<std::uint8_t>& bytes) {
  if (!bytes.empty()) OPENSSL_cleanse(bytes.data(), bytes.size());
}

}  // namespace

EncodedMessage::~EncodedMessage() { Wipe(bytes); }

void EncodedMessage::Resize(std::size_t size) {
  if (size > bytes.capacity()) {
    std::vector<std::uint8_t> larger;
    larger.reserve(std::max(size, bytes.capacity() * 4));
    larger.assign(bytes.begin(), bytes.end());
    Wipe(bytes);
    bytes.swap(larger);
  }
  bytes.resize(size);
}

}  // namespace culvert::handover
