// The resources of one type that the server has given us, and their way into the store.
#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "mesh/policy.h"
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

  // A policy whose scope cannot be read is taken for a global one in `root_namespaces`.
  Subscription(Type type, mesh::Store& store, std::vector<std::string> root_namespaces = {})
      : type_(type), store_(store), assumed_roots_(std::move(root_namespaces)) {}

  [[nodiscard]] std::string_view type_url() const;
  [[nodiscard]] bool Holds(std::string_view name) const { return held_.contains(name); }

  // Returns a new stream's first request, valid until the next change here. If it cannot list what
  // is held, the server cannot say what has gone: each resource is then unconfirmed until it is
  // sent again.
  [[nodiscard]] Request Open(bool may_list_versions);
  [[nodiscard]] bool has_unconfirmed() const { return has_unconfirmed_; }
  // Returns whether an unconfirmed resource has been sent again since the last call.
  [[nodiscard]] bool TakeConfirmed() { return std::exchange(confirmed_, false); }
  void RemoveUnconfirmed();

  // A resource that fails leaves its earlier version in place. A policy without one gets a
  // placeholder.
  [[nodiscard]] Result<> Apply(const Resource& resource);
  void Remove(std::string_view name);

 private:
  enum class Kind : std::uint8_t {
    kWorkload,
    kService,
    kPolicy,
    kPlaceholder,  // The strictest reading of a policy with a fault.
  };

  // There is one for each resource of the mesh, so it is kept to one allocation.
  struct Held {
    std::string text;  // The name, then the version.
    std::uint32_t name_bytes = 0;
    Kind kind = Kind::kWorkload;
    mutable bool unconfirmed = false;

    [[nodiscard]] std::string_view name() const {
      return std::string_view(text).substr(0, name_bytes);
    }
    [[nodiscard]] std::string_view version() const {
      return std::string_view(text).substr(name_bytes);
    }
  };
  // This serves as both the hash and the equality.
  struct ByName {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)

    static std::string_view Of(std::string_view name) { return name; }
    static std::string_view Of(const Held& held) { return held.name(); }
    std::size_t operator()(const auto& key) const { return std::hash<std::string_view>()(Of(key)); }
    bool operator()(const auto& left, const auto& right) const { return Of(left) == Of(right); }
  };

  [[nodiscard]] Result<> ApplyAddress(const Resource& resource, const Held* before);
  [[nodiscard]] Result<> ApplyPolicy(const Resource& resource, const Held* before);
  [[nodiscard]] bool IsRootNamespace(std::string_view ns) const;
  void ForgetScope(const std::string& key);
  void NoteGlobal(const mesh::Policy& global);
  void Hold(std::string_view name, std::string_view version, Kind kind, bool replaces);
  void RemoveRecord(const Held& held);
  void ShrinkIfSparse();

  Type type_;
  mesh::Store& store_;
  boost::unordered_flat_set<Held, ByName, ByName> held_;
  std::vector<std::string> assumed_roots_;
  std::set<std::string> global_keys_;
  // These placeholders, by key, were given namespace scope for lack of a scope.
  std::map<std::string, mesh::Policy> unscoped_;
  bool has_unconfirmed_ = false;
  bool confirmed_ = false;
};

}  // namespace culvert::xds
