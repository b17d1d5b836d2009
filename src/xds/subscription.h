// The resources of one type that the server has given us, and their way into the store.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "xds/request.h"
#include "xds/response.h"

namespace culvert::mesh {
class Store;
}  // namespace culvert::mesh

namespace culvert::xds {

// istiod reads requests of up to 4 MiB. The rest is left for the node's description.
inline constexpr std::size_t kMaxVersionListBytes = (4 * kMiB) - (128 * kKiB);

// Touches only records that came from the server, and leaves publishing to its caller.
class Subscription : Pinned {
 public:
  enum class Type : std::uint8_t { kAddress, kAuthorization };

  Subscription(Type type, mesh::Store& store) : type_(type), store_(store) {}

  [[nodiscard]] std::string_view type_url() const;
  [[nodiscard]] bool Holds(std::string_view name) const { return held_.contains(name); }

  // A new stream's first request, valid until the next change here. If it cannot list what is held,
  // the server cannot say what has gone: each resource is then in doubt until it is sent again.
  [[nodiscard]] Request Open(bool may_list_versions);
  [[nodiscard]] bool has_doubts() const { return has_doubts_; }
  void RemoveDoubted();

  // A resource that fails leaves its predecessor in place.
  [[nodiscard]] Result<> Apply(const Resource& resource);
  void Remove(std::string_view name);

 private:
  struct Held {
    std::string version;
    bool doubted = false;
    bool is_service = false;
    bool is_stand_in = false;  // The strictest reading of a policy with a fault.
  };
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };

  [[nodiscard]] Result<> ApplyAddress(const Resource& resource, const Held* before);
  [[nodiscard]] Result<> ApplyPolicy(const Resource& resource, const Held* before);
  void RemoveRecord(std::string_view name, const Held& held);

  Type type_;
  mesh::Store& store_;
  std::unordered_map<std::string, Held, NameHash, std::equal_to<>> held_;
  bool has_doubts_ = false;
};

}  // namespace culvert::xds
