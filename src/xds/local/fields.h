// Turns YAML nodes into typed values. Each type has an overload of Decode() in this namespace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "mesh/interned.h"
#include "xds/local/yaml.h"

namespace culvert::xds::yaml {

using Decoder = std::function<Result<>(const Node&)>;

// Describes the node briefly, for an error message.
[[nodiscard]] std::string Describe(const Node& node);
// Returns the error "expected <what>, found <the node>".
[[nodiscard]] std::unexpected<Error> FailExpecting(const Node& node, std::string_view what);

// Returns the error "unknown <what> <word>", with the nearest of `words` if that is near.
[[nodiscard]] std::unexpected<Error> FailUnknown(const Node& node, std::string_view what,
                                                 std::string_view word,
                                                 std::span<const std::string_view> words);
// Returns the index of `word` in `words`, whatever its case, hyphens and underscores.
[[nodiscard]] Result<std::size_t> FindWord(const Node& node, std::string_view what,
                                           std::string_view word,
                                           std::span<const std::string_view> words);

// Returns the value of `key` in a map that has been decoded, or null if it is not given.
[[nodiscard]] const Node* FindField(const Node& map, std::string_view key);
// Returns an item of a list that has been decoded.
[[nodiscard]] const Node& ItemAt(const Node& list, std::size_t index);

// A null node is an empty list or map, and a scalar is a list of one. An item may not be null, nor
// a key be repeated.
[[nodiscard]] Result<> ForEachItem(const Node& list, const Decoder& decode);
[[nodiscard]] Result<> ForEachPair(
    const Node& map, const std::function<Result<>(const Node& key, const Node& value)>& decode);

[[nodiscard]] Result<> Decode(const Node& node, std::string& out);
[[nodiscard]] Result<> Decode(const Node& node, mesh::Name& out);
[[nodiscard]] Result<> Decode(const Node& node, bool& out);
[[nodiscard]] Result<> Decode(const Node& node, std::uint16_t& out);
[[nodiscard]] Result<> Decode(const Node& node, std::uint32_t& out);
[[nodiscard]] Result<> Decode(const Node& node, IpAddress& out);
[[nodiscard]] Result<Cidr> DecodeCidr(const Node& node);
[[nodiscard]] Result<> Decode(const Node& node, std::vector<Cidr>& out);

template <typename T>
[[nodiscard]] Result<> Decode(const Node& node, std::vector<T>& out) {
  return ForEachItem(node, [&](const Node& item) { return Decode(item, out.emplace_back()); });
}

template <typename T>
[[nodiscard]] Result<> Decode(const Node& node, std::optional<T>& out) {
  return Decode(node, out.emplace());
}

template <typename T>
[[nodiscard]] Result<> Decode(const Node& node, mesh::Interned<T>& out) {
  T value;
  Result<> decoded = Decode(node, value);
  if (decoded) out = std::move(value);
  return decoded;
}

template <typename T>
[[nodiscard]] Decoder Into(T& out) {
  return [&out](const Node& node) { return Decode(node, out); };
}

// Decodes a name that may not be empty.
[[nodiscard]] Decoder NonEmpty(mesh::Name& out);
// Decodes a namespace, which may neither be empty nor contain a slash.
[[nodiscard]] Decoder Namespace(mesh::Name& out);

// Decodes an enumeration or a bool, given the word for each of its values.
template <typename T>
[[nodiscard]] Decoder OneOf(std::span<const std::string_view> words, T& out) {
  return [words, &out](const Node& node) -> Result<> {
    std::string word;
    if (Result<> text = Decode(node, word); !text) return text;
    const Result<std::size_t> index = FindWord(node, "value", word, words);
    if (!index) return std::unexpected(index.error());
    out = static_cast<T>(*index);
    return {};
  };
}

enum class Presence : std::uint8_t { kOptional, kRequired };

struct Field {
  std::string_view key;
  Decoder decode;
  Presence presence = Presence::kOptional;  // An optional key with no value is as if absent.
};

// Decodes a map that has only these keys. `what` names it in errors: "workload".
[[nodiscard]] Result<> DecodeFields(const Node& map, std::string_view what,
                                    const std::vector<Field>& fields);

}  // namespace culvert::xds::yaml
