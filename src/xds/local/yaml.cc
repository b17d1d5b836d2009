#include "xds/local/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // Defines a Node that parser.h declares, which lint asks for.
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cstddef>
#include <sstream>
#include <unordered_map>

#include "base/bytes.h"
#include "base/text.h"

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

// Builds the tree from the parser's events. Throwing is the only way to stop the parser.
class TreeBuilder final : public YAML::EventHandler {
 public:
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
    Open(mark, Node::Kind::kScalar, tag, anchor).text = Trim(value);
    Charge(mark, value.size());
    Close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::ParserException(mark, "an alias is inside itself");
    Charge(mark, found->second.bytes);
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
  void OnMapEnd() override { Close(); }

 private:
  struct Unfinished {
    std::shared_ptr<Node> node;
    YAML::anchor_t anchor;
    std::size_t bytes_before;
  };
  struct Anchored {
    std::shared_ptr<const Node> node;
    std::size_t bytes;
  };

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

  std::shared_ptr<const Node> root_ = std::make_shared<Node>();
  std::vector<Unfinished> open_;
  std::unordered_map<YAML::anchor_t, Anchored> anchors_;
  std::size_t bytes_ = 0;
  int documents_ = 0;
};

// yaml-cpp does not take a lone CR for a line break, so one comment would swallow the whole file.
// Text pasted from a web page has no-break spaces. UTF-16, known by its zeros, is left alone.
std::string WithPlainSpacing(std::string_view text) {
  if (text.contains('\0')) return std::string(text);
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    const bool no_break = text.starts_with(kNoBreakSpace);
    const bool lone_return = text.starts_with('\r') && !text.starts_with("\r\n");
    if (no_break) text.remove_prefix(1);
    plain += no_break ? ' ' : text.front();
    if (lone_return) plain.back() = '\n';
    text.remove_prefix(1);
  }
  return plain;
}

}  // namespace

Result<std::shared_ptr<const Node>> Parse(std::string_view text) {
  const auto is_punctuation = [](char c) { return std::string_view("[{,:?").contains(c); };
  if (std::ranges::count_if(text, is_punctuation) > kMaxPunctuation) {
    return Fail("too many values: over {} brackets, commas and colons", kMaxPunctuation);
  }
  std::istringstream stream(WithPlainSpacing(text));
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    return Fail("line {}: bad YAML: {}", std::max(error.mark.line, 0) + 1, error.msg);
  }
  return builder.root();
}

}  // namespace culvert::xds::yaml
