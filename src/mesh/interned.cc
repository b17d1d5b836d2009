#include "mesh/interned.h"

#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <memory>
#include <mutex>
#include <variant>

#include "base/spiffe_id.h"
#include "mesh/hash.h"
#include "mesh/model.h"

namespace culvert::mesh {
namespace {

std::uint64_t HashValue(std::string_view text) { return HashPart(text); }
std::uint64_t HashValue(const std::string& text) { return HashPart(text); }
std::uint64_t HashValue(const Name& name) { return name.hash(); }
std::uint64_t HashValue(const SpiffeId& id) {
  return Hash(id.trust_domain(), id.ns(), id.service_account());
}
std::uint64_t HashValue(const IdentityParts& id) {
  return Hash(*id.trust_domain, *id.ns, *id.service_account);
}
std::uint64_t HashValue(const NetworkAddress& address) { return Hash(address.network, address.ip); }
std::uint64_t HashValue(const NamespacedHostname& host) { return Hash(host.ns, host.hostname); }

std::uint64_t HashValue(const Gateway& gateway) {
  return Hash(std::visit([](const auto& to) { return HashValue(to); }, gateway.destination),
              gateway.hbone_port);
}

std::uint64_t HashValue(const Membership& membership) {
  std::uint64_t hash = HashValue(membership.service);
  for (const Port& port : membership.ports) hash = Hash(hash, port.service_port, port.target_port);
  return hash;
}

template <typename T>
std::uint64_t HashValue(const std::vector<T>& items) {
  std::uint64_t hash = 0;
  for (const T& item : items) hash = Hash(hash, HashValue(item));
  return hash;
}

template <typename T, typename Key>
bool Describes(const Key& key, const T& value) {
  return key == value;
}
bool Describes(const IdentityParts& parts, const SpiffeId& id) {
  return *parts.service_account == id.service_account() && *parts.ns == id.ns() &&
         *parts.trust_domain == id.trust_domain();
}

template <typename Key>
struct Probe {
  const Key* key;
  std::size_t hash = static_cast<std::size_t>(HashValue(*key));
};

}  // namespace

// The table uses open addressing, because loading a mesh is mostly lookups here, and their cost is
// cache misses.
template <typename T>
struct Interned<T>::Table {
  struct Traits {
    using is_transparent = void;

    std::size_t operator()(const Node* node) const { return node->hash; }
    bool operator()(const Node* a, const Node* b) const { return a == b; }
    template <typename Key>
    std::size_t operator()(const Probe<Key>& probe) const {
      return probe.hash;
    }
    template <typename Key>
    bool operator()(const Probe<Key>& probe, const Node* node) const {
      return probe.hash == node->hash && Describes(*probe.key, node->value);
    }
  };
  struct Equal : Traits {};  // The set derives from both of its functions' types.

  // The table is never destroyed, because values with static lifetime may be released after it
  // would be.
  static Table& Get() {
    static auto* const table = new Table;
    return *table;
  }

  // Adds a holder to the node that it finds. The caller must hold the lock.
  template <typename Key>
  Node* Hold(const Probe<Key>& probe) {
    const auto found = nodes.find(probe);
    if (found == nodes.end()) return nullptr;
    (*found)->holders.fetch_add(1, std::memory_order_relaxed);
    return *found;
  }

  std::mutex mutex;
  boost::unordered_flat_set<Node*, Traits, Equal> nodes;  // The nodes are owned by their holders.
};

template <typename T>
template <typename Key>
Interned<T> Interned<T>::Find(const Key& key) {
  const Probe<Key> probe{&key};
  Interned found;
  Table& table = Table::Get();
  const std::scoped_lock lock(table.mutex);
  found.node_ = table.Hold(probe);
  return found;
}

template <typename T>
auto Interned<T>::Acquire(T value) -> Node* {
  const Probe<T> probe{&value};
  Table& table = Table::Get();
  const std::scoped_lock lock(table.mutex);
  if (Node* held = table.Hold(probe)) return held;
  return *table.nodes.insert(new Node{std::move(value), probe.hash, 1}).first;
}

template <typename T>
void Interned<T>::Release(Node* node) {
  std::size_t holders = node->holders.load(std::memory_order_relaxed);
  while (holders > 1) {
    if (node->holders.compare_exchange_weak(holders, holders - 1, std::memory_order_release)) {
      return;
    }
  }
  // The count reaches zero only under the lock, so Acquire() never finds a dying node. The value is
  // destroyed after the lock is gone, since it may hold interned values itself.
  std::unique_ptr<Node> last;
  Table& table = Table::Get();
  const std::scoped_lock lock(table.mutex);
  if (node->holders.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  table.nodes.erase(node);
  last.reset(node);
}

template class Interned<std::string>;
template class Interned<SpiffeId>;
template class Interned<Gateway>;
template class Interned<std::vector<Name>>;
template class Interned<std::vector<Membership>>;
template Interned<std::string> Interned<std::string>::Find(const std::string_view&);
template Interned<SpiffeId> Interned<SpiffeId>::Find(const IdentityParts&);

}  // namespace culvert::mesh
