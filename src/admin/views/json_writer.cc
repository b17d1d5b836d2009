#include "admin/views/json_writer.h"

#include "base/text.h"

namespace culvert::admin {

JsonWriter& JsonWriter::Key(std::string_view key) {
  Text(key);
  out_ += ": ";
  after_key_ = true;
  return *this;
}

void JsonWriter::Text(std::string_view text) {
  BeginValue();
  out_ += '"';
  AppendEscaped(out_, text, Escaping::kJson);
  out_ += '"';
}

void JsonWriter::Raw(std::string_view json) {
  BeginValue();
  out_ += TakeUntil(json, '\n');
  while (!json.empty()) {
    NewLine();
    out_ += TakeUntil(json, '\n');
  }
}

void JsonWriter::Begin(char bracket) {
  BeginValue();
  out_ += bracket;
  ++depth_;
  empty_ = true;
}

void JsonWriter::End(char bracket) {
  --depth_;
  if (!std::exchange(empty_, false)) NewLine();
  out_ += bracket;
  if (depth_ == 0) out_ += '\n';
}

void JsonWriter::BeginValue() {
  if (std::exchange(after_key_, false) || depth_ == 0) return;
  if (!std::exchange(empty_, false)) out_ += ',';
  NewLine();
}

void JsonWriter::NewLine() {
  out_ += '\n';
  out_.append(2 * depth_, ' ');
}

}  // namespace culvert::admin
