#include "mesh/interned.h"

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <variant>

#include "base/spiffe_id.h"
#include "mesh/hash.h"
#include "mesh/model.h"

namespace culvert::mesh {
namespace {

std::uint64_t HashValue(const std::string& text) { return HashPart(text); }
std::uint64_t HashValue(const Name& name) { return name.hash(); }
std::uint64_t HashValue(const SpiffeId& id) { return HashPart(id.uri()); }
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

}  // namespace

template <typename T>
struct Interned<T>::Table {
  // Never destroyed: values with static lifetime may be released after it would be.
  static Table& Get() {
    static auto* const table = new Table;  // NOLINT(*-owning-memory, *-non-const-global-*)
    return *table;
  }

  std::mutex mutex;
  std::unordered_multimap<std::size_t, std::unique_ptr<Node>> nodes;
};

template <typename T>
auto Interned<T>::Acquire(T value) -> Node* {
  const auto hash = static_cast<std::size_t>(HashValue(value));
  Table& table = Table::Get();
  const std::scoped_lock lock(table.mutex);
  for (auto [at, end] = table.nodes.equal_range(hash); at != end; ++at) {
    if (at->second->value == value) {
      at->second->holders.fetch_add(1, std::memory_order_relaxed);
      return at->second.get();
    }
  }
  std::unique_ptr<Node> node(new Node{std::move(value), hash, 1});
  return table.nodes.emplace(hash, std::move(node))->second.get();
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
  auto at = table.nodes.equal_range(node->hash).first;
  while (at->second.get() != node) ++at;
  last = std::move(at->second);
  table.nodes.erase(at);
}

template class Interned<std::string>;
template class Interned<SpiffeId>;
template class Interned<Gateway>;
template class Interned<std::vector<Name>>;
template class Interned<std::vector<Membership>>;

}  // namespace culvert::mesh
