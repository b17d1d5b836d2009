#include "xds/local/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // Defines a Node that parser.h declares, which lint asks for.
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cstddef>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "base/bytes.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace culvert::xds::yaml {
namespace {

// A policy's service account is nine levels down.
constexpr std::size_t kMaxNesting = 32;
// This bounds a document with its aliases expanded. It counts the text, and a charge for each node.
constexpr std::size_t kMaxExpandedBytes = 32 * kMiB;
constexpr std::size_t kBytesPerNode = 24;
// yaml-cpp queues every token of a bracketed collection, at some 100 bytes each, before it reports
// the first. Only a count made beforehand can bound that.
constexpr std::ptrdiff_t kMaxPunctuation = 600'000;
// Empty documents are harmless, but yaml-cpp finds no end of them after a stray comma.
constexpr int kMaxDocuments = 16;

// A tag and an anchor fit in this, between where a scalar begins and its text.
constexpr std::size_t kMaxPropertyBytes = 256;

[[noreturn]] void ThrowAt(const Node& node, const std::string& reason) {
  YAML::Mark mark;
  mark.line = node.line - 1;
  throw YAML::ParserException(mark, reason);
}

// A map's own keys win over merged ones, and of those the first wins.
void ResolveMergeKey(Node& map) {
  auto& pairs = map.children;
  std::size_t at = 0;
  while (at < pairs.size() && pairs[at]->text != "<<") at += 2;
  if (at >= pairs.size()) return;
  const std::shared_ptr<const Node> key = pairs[at];
  const std::shared_ptr<const Node> value = pairs[at + 1];
  const auto position = pairs.begin() + static_cast<std::ptrdiff_t>(at);
  pairs.erase(position, position + 2);

  std::unordered_set<std::string_view> taken;
  auto take_keys = [&, next = std::size_t{0}]() mutable {
    for (; next < pairs.size(); next += 2) taken.insert(pairs[next]->text);
  };
  take_keys();
  if (taken.contains("<<")) ThrowAt(*key, "`<<` is given twice; write `<<: [*one, *other]`");
  for (const auto& from : value->kind == Node::Kind::kList ? value->children : std::vector{value}) {
    if (from->kind != Node::Kind::kMap || !from->tag.empty()) {
      ThrowAt(*key, "`<<` takes a map, such as `*name`, or a list of maps");
    }
    for (std::size_t i = 0; i < from->children.size(); i += 2) {
      if (taken.contains(from->children[i]->text)) continue;
      pairs.insert(pairs.end(), {from->children[i], from->children[i + 1]});
    }
    take_keys();
  }
}

// Builds the tree from the parser's events. Throwing is the only way to stop the parser.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string_view source) : source_(source) {}

  [[nodiscard]] const std::shared_ptr<const Node>& root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (++documents_ > kMaxDocuments) throw YAML::ParserException(mark, "unexpected text");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Open(mark, Node::Kind::kNull, "", anchor);
    Close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (SwallowsLines(mark, Trim(value))) {
      throw YAML::ParserException(
          mark,
          "this value runs on into the lines below; close its quote, or check their indentation");
    }
    Open(mark, Node::Kind::kScalar, tag, anchor).text = Trim(value);
    Charge(mark, value.size());
    Close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::ParserException(mark, "an alias is inside itself");
    Charge(mark, found->second.bytes);
    found->second.node->aliased = true;
    Attach(found->second.node);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(mark, Node::Kind::kList, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(mark, Node::Kind::kMap, tag, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override {
    ResolveMergeKey(*open_.back().node);
    Close();
  }

 private:
  struct Unfinished {
    std::shared_ptr<Node> node;
    YAML::anchor_t anchor;
    std::size_t bytes_before;
  };
  struct Anchored {
    std::shared_ptr<Node> node;
    std::size_t bytes;
  };

  // YAML lets a value span lines, and yaml-cpp lets a quote run to the end of the file. No value of
  // ours does either, so one that holds the syntax of further lines has taken them by mistake.
  [[nodiscard]] bool SwallowsLines(const YAML::Mark& mark, std::string_view value) const {
    if (value.contains('\n')) return true;
    if (!value.contains(' ')) return false;
    const bool has_syntax = value.contains(": ") || value.contains(" - ") || value.contains(" #") ||
                            value.ends_with(':');
    const std::size_t start = std::min(static_cast<std::size_t>(mark.pos), source_.size());
    return has_syntax && !source_.substr(start, kMaxPropertyBytes + value.size()).contains(value);
  }

  void Charge(const YAML::Mark& mark, std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxExpandedBytes) {
      throw YAML::ParserException(mark, "too many values, with the aliases written out");
    }
  }

  Node& Open(const YAML::Mark& mark, Node::Kind kind, const std::string& tag,
             YAML::anchor_t anchor) {
    if (open_.size() == kMaxNesting) throw YAML::ParserException(mark, "nested too deeply");
    if (open_.empty() && kind != Node::Kind::kNull && root_->kind != Node::Kind::kNull) {
      throw YAML::ParserException(mark, "a second document begins; check `---` and indentation");
    }
    auto node = std::make_shared<Node>(Node{.kind = kind, .line = mark.line + 1});
    if (tag.starts_with('!')) node->tag = tag.substr(1);
    // The parser places an absent value at whatever follows it, which may be lines below its key.
    if (kind == Node::Kind::kNull && !open_.empty()) {
      const Node& parent = *open_.back().node;
      if (parent.kind == Node::Kind::kMap && parent.children.size() % 2 == 1) {
        node->line = parent.children.back()->line;
      }
    }
    open_.push_back({.node = std::move(node), .anchor = anchor, .bytes_before = bytes_});
    Charge(mark, kBytesPerNode + tag.size());
    return *open_.back().node;
  }

  void Close() {
    const Unfinished done = std::move(open_.back());
    open_.pop_back();
    if (done.anchor != YAML::NullAnchor) {
      anchors_[done.anchor] = {.node = done.node, .bytes = bytes_ - done.bytes_before};
    }
    Attach(done.node);
  }

  void Attach(const std::shared_ptr<const Node>& node) {
    if (!open_.empty()) {
      open_.back().node->children.push_back(node);
    } else if (node->kind != Node::Kind::kNull) {
      root_ = node;
    }
  }

  std::string_view source_;
  std::shared_ptr<const Node> root_ = std::make_shared<Node>();
  std::vector<Unfinished> open_;
  std::unordered_map<YAML::anchor_t, Anchored> anchors_;
  std::size_t bytes_ = 0;
  int documents_ = 0;
};

// yaml-cpp decodes UTF-16 itself. It does not take a lone CR for a line break, so that one comment
// would swallow the whole file, and it takes some control characters for the end of the text.
Result<std::string> Prepare(std::string_view text) {
  const bool utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
                     std::ranges::count(text.substr(0, 2), '\0') == 1;
  if (utf16) return std::string(text);
  std::string plain = PlainText(text);
  const auto control = std::ranges::find_if(
      plain, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control == plain.end()) return plain;
  return Fail("line {}: bad YAML: the control character {:#04x}; the file may be damaged",
              std::count(plain.begin(), control, '\n') + 1, static_cast<int>(*control));
}

}  // namespace

Result<std::shared_ptr<const Node>> Parse(std::string_view text) {
  const auto is_punctuation = [](char c) { return std::string_view("[{,:?").contains(c); };
  if (std::ranges::count_if(text, is_punctuation) > kMaxPunctuation) {
    return Fail("too many values: over {} brackets, commas and colons", kMaxPunctuation);
  }
  const Result<std::string> source = Prepare(text);
  if (!source) return std::unexpected(source.error());
  std::istringstream stream(*source);
  TreeBuilder builder(*source);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const bool stray = error.msg == YAML::ErrorMsg::UNKNOWN_TOKEN;
    return Fail("line {}: bad YAML: {}", std::max(error.mark.line, 0) + 1,
                stray ? "a character that can begin no value, such as ` or @" : error.msg);
  }
  return builder.root();
}

}  // namespace culvert::xds::yaml
