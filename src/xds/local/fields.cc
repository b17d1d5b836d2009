#include "xds/local/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <unordered_map>

#include "base/spelling.h"
#include "base/typed_text.h"

namespace culvert::xds::yaml {
namespace {

// This is enough to recognise a value by, however long the file made it.
constexpr std::size_t kMaxQuotedBytes = 100;
// Up to this many valid words, an error lists them all.
constexpr std::size_t kMaxListedWords = 25;

std::string Quote(std::string_view text) {
  return fmt::format("\"{}{}\"", text.substr(0, kMaxQuotedBytes),
                     text.size() > kMaxQuotedBytes ? "..." : "");
}

// A tag where none belongs is refused, not dropped: `!10.0.0.0/8` does not mean "all but".
bool IsPlain(const Node& node, Node::Kind kind) {
  return node.tag.empty() && (node.kind == kind || node.kind == Node::Kind::kNull);
}

std::unexpected<Error> FailRepeated(const Node& key, int first_line) {
  return FailAt(key, "key {} is already given on line {}", Describe(key), first_line);
}

template <typename Number>
Result<> DecodeNumber(const Node& node, std::string_view what, Number& out) {
  const std::string_view text = node.text;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), out);
  if (IsPlain(node, Node::Kind::kScalar) && error == std::errc() && end == text.end()) return {};
  return FailExpecting(node,
                       fmt::format("{} from 0 to {}", what, std::numeric_limits<Number>::max()));
}

}  // namespace

std::string Describe(const Node& node) {
  if (!node.tag.empty()) return fmt::format("the tag {}", Quote("!" + node.tag));
  switch (node.kind) {
    case Node::Kind::kNull:
      return "nothing";
    case Node::Kind::kScalar:
      return Quote(node.text);
    case Node::Kind::kList:
      return "a list";
    case Node::Kind::kMap:
      return "a map";
  }
  std::unreachable();
}

std::unexpected<Error> FailExpecting(const Node& node, std::string_view what) {
  return FailAt(node, "expected {}, found {}", what, Describe(node));
}

std::unexpected<Error> FailUnknown(const Node& node, std::string_view what, std::string_view word,
                                   std::span<const std::string_view> words) {
  std::string advice;
  if (!Suggestion(word, words).empty()) {
    advice = fmt::format("; the nearest is {}", Quote(NearestSpelling(word, words)->text));
  } else if (!words.empty() && words.size() <= kMaxListedWords) {
    advice = fmt::format("; expected one of {}", fmt::join(words, ", "));
  }
  return FailAt(node, "unknown {} {}{}", what, Quote(word), advice);
}

Result<std::size_t> FindWord(const Node& node, std::string_view what, std::string_view word,
                             std::span<const std::string_view> words) {
  const auto found = std::ranges::find_if(words, [word](auto it) { return SameWord(word, it); });
  if (found == words.end()) return FailUnknown(node, what, word, words);
  return static_cast<std::size_t>(found - words.begin());
}

const Node* FindField(const Node& map, std::string_view key) {
  for (std::size_t i = 0; i + 1 < map.children.size(); i += 2) {
    if (SameWord(map.children[i]->text, key)) return map.children[i + 1].get();
  }
  return nullptr;
}

const Node& ItemAt(const Node& list, std::size_t index) {
  return list.kind == Node::Kind::kScalar ? list : *list.children.at(index);
}

Result<> ForEachItem(const Node& list, const Decoder& decode) {
  if (list.kind == Node::Kind::kScalar && !list.text.empty()) return decode(list);
  if (!IsPlain(list, Node::Kind::kList)) return FailExpecting(list, "a list");
  for (const auto& item : list.children) {
    // A forgotten dash must not become an empty rule, which matches everything.
    if (item->kind == Node::Kind::kNull)
      return FailAt(*item, "a list has an empty item here or just above");
    if (Result<> decoded = decode(*item); !decoded) return decoded;
  }
  return {};
}

Result<> ForEachPair(const Node& map,
                     const std::function<Result<>(const Node& key, const Node& value)>& decode) {
  if (!IsPlain(map, Node::Kind::kMap)) return FailExpecting(map, "a map of `key: value`");
  std::unordered_map<std::string_view, int> lines;
  for (std::size_t i = 0; i + 1 < map.children.size(); i += 2) {
    const Node& key = *map.children[i];
    if (key.kind != Node::Kind::kScalar || !key.tag.empty()) return FailExpecting(key, "a key");
    if (const auto [first, fresh] = lines.emplace(key.text, key.line); !fresh) {
      return FailRepeated(key, first->second);
    }
    if (Result<> decoded = decode(key, *map.children[i + 1]); !decoded) return decoded;
  }
  return {};
}

Result<> Decode(const Node& node, std::string& out) {
  if (!IsPlain(node, Node::Kind::kScalar)) return FailExpecting(node, "text");
  out = node.text;
  return {};
}

Result<> Decode(const Node& node, mesh::Name& out) {
  if (!IsPlain(node, Node::Kind::kScalar)) return FailExpecting(node, "text");
  out = node.text;
  return {};
}

Result<> Decode(const Node& node, bool& out) {
  static constexpr std::array<std::string_view, 2> kWords = {"false", "true"};
  const std::optional<bool> value = ParseYesOrNo(node.text);
  if (!value || !node.tag.empty()) return OneOf(kWords, out)(node);
  out = *value;
  return {};
}

Result<> Decode(const Node& node, std::uint16_t& out) { return DecodeNumber(node, "a port", out); }
Result<> Decode(const Node& node, std::uint32_t& out) {
  return DecodeNumber(node, "a whole number", out);
}

Result<> Decode(const Node& node, IpAddress& out) {
  const std::optional<IpAddress> ip = IpAddress::Parse(node.text);
  if (!ip || !node.tag.empty()) return FailExpecting(node, "an IP address");
  out = *ip;
  return {};
}

Result<Cidr> DecodeCidr(const Node& node) {
  const std::optional<Cidr> cidr = Cidr::Parse(node.text);
  if (!cidr || !node.tag.empty()) return FailExpecting(node, "a prefix such as 10.0.0.0/8");
  return *cidr;
}

Result<> Decode(const Node& node, std::vector<Cidr>& out) {
  return ForEachItem(node, [&](const Node& item) -> Result<> {
    const Result<Cidr> cidr = DecodeCidr(item);
    if (!cidr) return std::unexpected(cidr.error());
    out.push_back(*cidr);
    return {};
  });
}

Decoder NonEmpty(mesh::Name& out) {
  return [&out](const Node& node) -> Result<> {
    return node.text.empty() ? FailExpecting(node, "a name") : Decode(node, out);
  };
}

Decoder Namespace(mesh::Name& out) {
  return [&out](const Node& node) -> Result<> {
    return node.text.contains('/') ? FailExpecting(node, "a namespace with no slash")
                                   : NonEmpty(out)(node);
  };
}

Result<> DecodeFields(const Node& map, std::string_view what, const std::vector<Field>& fields) {
  std::vector<std::string_view> keys(fields.size());
  std::ranges::transform(fields, keys.begin(), &Field::key);
  std::vector<const Node*> given(fields.size());
  const std::string what_key = fmt::format("{} key", what);
  Result<> decoded = ForEachPair(map, [&](const Node& key, const Node& value) -> Result<> {
    const Result<std::size_t> index = FindWord(key, what_key, key.text, keys);
    if (!index) return std::unexpected(index.error());
    if (const Node* first = std::exchange(given[*index], &key))
      return FailRepeated(key, first->line);
    const Field& field = fields[*index];
    if (value.kind == Node::Kind::kNull && field.presence == Presence::kOptional) return {};
    return field.decode(value);
  });
  for (std::size_t i = 0; decoded && i < fields.size(); ++i) {
    if (given[i] == nullptr && fields[i].presence == Presence::kRequired) {
      return FailAt(map, "this {} lacks the key \"{}\"", what, fields[i].key);
    }
  }
  return decoded;
}

}  // namespace culvert::xds::yaml
