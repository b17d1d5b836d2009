// The 64-bit hashes that the indexes are keyed by. A hit is always checked against the record, so a
// collision costs time and never changes an answer.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/address.h"
#include "base/random.h"
#include "mesh/interned.h"

namespace culvert::mesh {

// A Name hashes like its text.
inline std::uint64_t HashPart(const Name& name) { return name.hash(); }
inline std::uint64_t HashPart(std::string_view text) {
  return text.empty() ? 0 : std::hash<std::string_view>()(text);
}
inline std::uint64_t HashPart(const std::string& text) { return HashPart(std::string_view(text)); }
inline std::uint64_t HashPart(const IpAddress& ip) { return std::hash<IpAddress>()(ip); }
inline std::uint64_t HashPart(std::uint64_t number) { return number; }

template <typename... Parts>
std::uint64_t Hash(const Parts&... parts) {
  std::uint64_t hash = 0;
  ((hash = Random(hash ^ HashPart(parts))()), ...);
  return hash;
}

}  // namespace culvert::mesh
