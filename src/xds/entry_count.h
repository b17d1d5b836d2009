// Bounds what a resource can grow to. Two bytes on the wire can become hundreds in memory.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace culvert::xds {

// The limit covers all of a resource's lists, except those of numbers. It is about as many
// addresses as fit in the largest object that Kubernetes stores.
inline constexpr std::size_t kMaxListEntries = 100'000;

// The check allocates nothing, so call it before parsing.
[[nodiscard]] Result<> CheckEntryCount(const google::protobuf::Descriptor& type,
                                       std::string_view message);

}  // namespace culvert::xds
