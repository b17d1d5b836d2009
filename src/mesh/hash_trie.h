// A persistent multimap from 64-bit hashes to values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/check.h"

namespace culvert::mesh {

// A copy shares all of its nodes with the original. A change then copies only the few nodes between
// the root and one leaf, and alters unshared ones in place. Reading touches no reference count.
//
// A value may have a `weight`. Each branch knows the sum below it, so that a weighted choice is one
// descent; the persistent maps in libraries keep no such sums.
//
// Any thread may read a copy. Make and destroy copies on the thread that changes the original.
template <typename Value>
class HashTrie {
 public:
  [[nodiscard]] std::size_t size() const { return root_.node ? root_.node->size : 0; }
  [[nodiscard]] bool empty() const { return !root_.node; }
  [[nodiscard]] std::uint64_t total_weight() const { return root_.weight; }

  void Insert(std::uint64_t hash, Value value) { InsertAt(root_, 0, {hash, std::move(value)}); }

  // Removes the first value under `hash` that `matches`, which must exist.
  template <typename Predicate>
  void Erase(std::uint64_t hash, const Predicate& matches) {
    EraseAt(root_, 0, hash, matches);
  }

  // Returns the first value under `hash` that `matches`, or null.
  template <typename Predicate>
  [[nodiscard]] const Value* Find(std::uint64_t hash, const Predicate& matches) const {
    for (const Entry& entry : LeafOf(hash)) {
      if (entry.hash == hash && matches(entry.value)) return &entry.value;
    }
    return nullptr;
  }
  [[nodiscard]] const Value* Find(std::uint64_t hash) const {
    return Find(hash, [](const Value&) { return true; });
  }

  // Returns the first value under `hash`, which must exist. The caller may change anything but its
  // weight.
  [[nodiscard]] Value& Edit(std::uint64_t hash) {
    Node* node = &Unshare(root_);
    for (unsigned depth = 0; !node->children.empty(); ++depth) {
      node = &Unshare(node->children[Slot(hash, depth)]);
    }
    const auto entry = std::ranges::find(node->entries, hash, &Entry::hash);
    CULVERT_CHECK(entry != node->entries.end());
    return entry->value;
  }

  template <typename Visitor>
  void ForEachUnder(std::uint64_t hash, const Visitor& visit) const {
    for (const Entry& entry : LeafOf(hash)) {
      if (entry.hash == hash) visit(entry.value);
    }
  }

  template <typename Visitor>
  void ForEach(const Visitor& visit) const {
    Walk(root_, [&](const Entry& entry) { visit(entry.value); });
  }

  // Imagines the values laid end to end, each as long as its weight, and returns the one that
  // covers `offset`. The offset must be less than total_weight().
  [[nodiscard]] const Value& AtWeight(std::uint64_t offset) const {
    const Node* node = root_.node.get();
    while (!node->children.empty()) {
      auto child = node->children.begin();
      for (; offset >= child->weight; ++child) offset -= child->weight;
      node = child->node.get();
    }
    auto entry = node->entries.begin();
    for (; offset >= WeightOf(entry->value); ++entry) offset -= WeightOf(entry->value);
    return entry->value;
  }

 private:
  static constexpr unsigned kBitsPerLevel = 4;
  static constexpr std::size_t kFanOut = 1U << kBitsPerLevel;
  // A leaf grows past this only while all of its hashes are equal.
  static constexpr std::size_t kLeafEntries = 32;
  // Leaves hold most of the memory, so they grow in small steps and not by doubling.
  static constexpr std::size_t kLeafGrowthEntries = 4;

  struct Entry {
    std::uint64_t hash;
    Value value;
  };
  struct Node;
  struct Edge {
    std::shared_ptr<Node> node;  // Null if nothing is below.
    std::uint64_t weight = 0;
  };
  // A leaf has entries; a branch has kFanOut children.
  struct Node {
    std::vector<Edge> children;
    std::vector<Entry> entries;
    std::size_t size = 0;
  };

  static std::size_t Slot(std::uint64_t hash, unsigned depth) {
    return (hash >> (depth * kBitsPerLevel)) % kFanOut;
  }

  static std::uint64_t WeightOf([[maybe_unused]] const Value& value) {
    if constexpr (requires { value.weight; }) {
      return value.weight;
    } else {
      return 0;
    }
  }

  static Node& Unshare(Edge& edge) {
    if (!edge.node) {
      edge.node = std::make_shared<Node>();
    } else if (edge.node.use_count() > 1) {
      edge.node = std::make_shared<Node>(*edge.node);
    }
    return *edge.node;
  }

  [[nodiscard]] std::span<const Entry> LeafOf(std::uint64_t hash) const {
    const Node* node = root_.node.get();
    for (unsigned depth = 0; node != nullptr && !node->children.empty(); ++depth) {
      node = node->children[Slot(hash, depth)].node.get();
    }
    return node != nullptr ? node->entries : std::span<const Entry>();
  }

  // The functions below recurse, but different hashes diverge within 16 levels.
  template <typename Visitor>
  static void Walk(const Edge& edge, const Visitor& visit) {
    if (!edge.node) return;
    for (const Entry& entry : edge.node->entries) visit(entry);
    for (const Edge& child : edge.node->children) Walk(child, visit);
  }

  static void InsertAt(Edge& edge, unsigned depth, Entry entry) {
    Node& node = Unshare(edge);
    edge.weight += WeightOf(entry.value);
    ++node.size;
    const auto differs = [&](const Entry& other) { return other.hash != entry.hash; };
    if (node.entries.size() >= kLeafEntries && std::ranges::any_of(node.entries, differs)) {
      node.children.resize(kFanOut);
      for (Entry& moved : std::exchange(node.entries, {})) InsertBelow(node, depth, moved);
    }
    if (!node.children.empty()) return InsertBelow(node, depth, entry);
    if (node.entries.size() == node.entries.capacity()) {
      node.entries.reserve(node.entries.size() + kLeafGrowthEntries);
    }
    node.entries.push_back(std::move(entry));
  }

  static void InsertBelow(Node& branch, unsigned depth, Entry& entry) {
    Edge& child = branch.children[Slot(entry.hash, depth)];
    InsertAt(child, depth + 1, std::move(entry));
  }

  // Returns the weight removed.
  template <typename Predicate>
  static std::uint64_t EraseAt(Edge& edge, unsigned depth, std::uint64_t hash,
                               const Predicate& matches) {
    Node& node = Unshare(edge);
    std::uint64_t weight = 0;
    if (node.children.empty()) {
      const auto found = std::ranges::find_if(node.entries, [&](const Entry& entry) {
        return entry.hash == hash && matches(entry.value);
      });
      CULVERT_CHECK(found != node.entries.end());
      weight = WeightOf(found->value);
      node.entries.erase(found);
    } else {
      weight = EraseAt(node.children[Slot(hash, depth)], depth + 1, hash, matches);
    }
    edge.weight -= weight;
    if (--node.size == 0) {
      edge.node.reset();
    } else if (!node.children.empty() && node.size <= kLeafEntries / 2) {
      for (const Edge& child : std::exchange(node.children, {})) {
        Walk(child, [&](const Entry& entry) { node.entries.push_back(entry); });
      }
    }
    return weight;
  }

  Edge root_;
};

}  // namespace culvert::mesh
