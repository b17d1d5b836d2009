// Serialised resources, from protobuf's text format.
#pragma once

#include <google/protobuf/text_format.h>

#include <string>

#include "authorization.pb.h"
#include "base/check.h"
#include "workload.pb.h"

namespace culvert::test {

template <typename Wire>
std::string Encode(const std::string& text) {
  Wire message;
  CULVERT_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message.SerializeAsString();
}

inline std::string EncodeAddress(const std::string& text) {
  return Encode<istio::workload::Address>(text);
}

// Encodes the policy "ns/p".
inline std::string EncodePolicy(const std::string& text) {
  return Encode<istio::security::Authorization>("namespace: 'ns' name: 'p' " + text);
}

}  // namespace culvert::test
