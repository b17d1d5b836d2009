// Immutable values that are stored once, however many records hold them. A mesh repeats the same
// few namespaces, nodes, ports and identities across all of its workloads.
#pragma once

#include <fmt/format.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace culvert::mesh {

// An Interned is one pointer wide, and empty by default. Equal values have equal addresses. Any
// thread may use it: reading is free, a copy is one atomic step, and making or freeing a value
// takes a lock. The types that T may be are listed in interned.cc.
template <typename T>
class Interned {
 public:
  Interned() = default;
  Interned(T value) : node_(Acquire(std::move(value))) {}  // NOLINT(*-explicit-*)
  Interned(const Interned& other) : node_(other.node_) {
    if (node_ != nullptr) node_->holders.fetch_add(1, std::memory_order_relaxed);
  }
  Interned(Interned&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  Interned& operator=(const Interned& other) {
    if (this != &other) *this = Interned(other);
    return *this;
  }
  Interned& operator=(Interned&& other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Interned() {
    if (node_ != nullptr) Release(node_);
  }

  // Returns the stored value that `key` describes, or none. It saves building a T that is probably
  // there. The types that Key may be are listed in interned.cc.
  template <typename Key>
  [[nodiscard]] static Interned Find(const Key& key);

  [[nodiscard]] const T* get() const { return node_ != nullptr ? &node_->value : nullptr; }
  // Returns the value's hash, or 0 if there is no value.
  [[nodiscard]] std::size_t hash() const { return node_ != nullptr ? node_->hash : 0; }
  explicit operator bool() const { return node_ != nullptr; }
  const T& operator*() const { return node_->value; }
  const T* operator->() const { return &node_->value; }

  bool operator==(const Interned&) const = default;

 private:
  struct Node {
    T value;
    std::size_t hash;
    std::atomic<std::size_t> holders;
  };
  struct Table;

  static Node* Acquire(T value);
  static void Release(Node* node);

  Node* node_ = nullptr;
};

// An interned string. Assign any kind of string to it; read it as a std::string_view.
class Name {
 public:
  Name() = default;
  // NOLINTBEGIN(*-explicit-*): it stands in for a string.
  Name(std::string_view text) {
    if (text.empty()) return;
    text_ = Interned<std::string>::Find(text);
    if (!text_) text_ = std::string(text);
  }
  Name(const std::string& text) : Name(std::string_view(text)) {}
  Name(const char* text) : Name(std::string_view(text)) {}
  operator std::string_view() const { return view(); }
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] std::string_view view() const { return text_ ? *text_ : std::string_view(); }
  [[nodiscard]] bool empty() const { return !text_; }
  [[nodiscard]] std::size_t hash() const { return text_.hash(); }
  // Returns the same pointer for equal names, for as long as one of them lives.
  [[nodiscard]] const void* address() const { return text_.get(); }

  bool operator==(const Name&) const = default;
  bool operator==(std::string_view text) const { return view() == text; }
  bool operator==(const std::string& text) const { return view() == text; }
  bool operator==(const char* text) const { return view() == text; }

 private:
  Interned<std::string> text_;
};

// Describes a SpiffeId to Interned::Find().
struct IdentityParts {
  const Name* trust_domain;
  const Name* ns;
  const Name* service_account;
};

// An interned list. Assign a vector or a braced list to it.
template <typename T>
class List {
 public:
  using value_type = T;
  using const_iterator = const T*;

  List() = default;
  List(std::vector<T> items) {  // NOLINT(*-explicit-*)
    if (!items.empty()) items_ = std::move(items);
  }
  List(std::initializer_list<T> items) : List(std::vector<T>(items)) {}

  [[nodiscard]] const T* begin() const { return items_ ? items_->data() : nullptr; }
  [[nodiscard]] const T* end() const { return begin() + size(); }
  [[nodiscard]] std::size_t size() const { return items_ ? items_->size() : 0; }
  [[nodiscard]] bool empty() const { return !items_; }
  const T& operator[](std::size_t index) const { return (*items_)[index]; }

  bool operator==(const List&) const = default;

 private:
  Interned<std::vector<T>> items_;
};

}  // namespace culvert::mesh

template <>
struct std::hash<culvert::mesh::Name> {
  std::size_t operator()(const culvert::mesh::Name& name) const noexcept { return name.hash(); }
};

template <>
struct fmt::formatter<culvert::mesh::Name> : fmt::formatter<fmt::string_view> {
  auto format(const culvert::mesh::Name& name, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(name.view(), context);
  }
};
