// Writes JSON a value at a time, so that a large document never has to exist whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace culvert::admin {

// Indents by two spaces. Any bytes are safe as a key or as text. The caller balances the brackets.
class JsonWriter {
 public:
  JsonWriter& Key(std::string_view key);

  void BeginObject() { Begin('{'); }
  void EndObject() { End('}'); }
  void BeginArray() { Begin('['); }
  void EndArray() { End(']'); }

  void Text(std::string_view text);
  void TextOrNull(std::string_view text) { text.empty() ? Null() : Text(text); }
  void Number(std::uint64_t number) { Raw(std::to_string(number)); }
  void Bool(bool value) { Raw(value ? "true" : "false"); }
  void Null() { Raw("null"); }
  // Writes a value that is JSON already.
  void Raw(std::string_view json);

  template <typename Range, typename WriteItem>
  void Array(const Range& items, const WriteItem& write) {
    BeginArray();
    for (const auto& item : items) write(item);
    EndArray();
  }

  // Returns what has been written since the last Take().
  [[nodiscard]] std::size_t pending_bytes() const { return out_.size(); }
  [[nodiscard]] std::string Take() { return std::exchange(out_, {}); }

 private:
  void Begin(char bracket);
  void End(char bracket);
  void BeginValue();
  void NewLine();

  std::string out_;
  std::size_t depth_ = 0;
  bool after_key_ = false;
  bool empty_ = true;  // The innermost object or array has no member yet.
};

}  // namespace culvert::admin
