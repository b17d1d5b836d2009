// Bounds what a resource can grow to. Two bytes on the wire can become hundreds in memory.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace culvert::xds {

// Over all of a resource's lists, numbers aside. About as many addresses as fit in the largest
// object that Kubernetes stores.
inline constexpr std::size_t kMaxListEntries = 100'000;

// Allocates nothing, so it comes before parsing.
[[nodiscard]] Result<> CheckEntryCount(const google::protobuf::Descriptor& type,
                                       std::string_view message);

}  // namespace culvert::xds
