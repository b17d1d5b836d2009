#include "base/text.h"

#include <gtest/gtest.h>

#include <string>

namespace culvert {
namespace {

std::string Escaped(std::string_view text, Escaping escaping) {
  std::string out;
  AppendEscaped(out, text, escaping);
  return out;
}

TEST(Text, EscapesWhatCouldActAndKeepsTheRest) {
  const std::string_view text = "a\"\\\n\x1b\xff\xc2\x9b é";
  EXPECT_EQ(Escaped(text, Escaping::kPrintable), R"(a"\\n\x1b\xff\xc2\x9b é)");
  EXPECT_EQ(Escaped(text, Escaping::kQuoted), R"(a\"\\\n\x1b\xff\xc2\x9b é)");
  EXPECT_EQ(Escaped(text, Escaping::kJson), R"(a\"\\\n\u001b\\xff\\xc2\\x9b é)");
}

TEST(Text, OverlongSurrogateAndCutCharactersAreNotUtf8) {
  EXPECT_EQ(Printable("\xe0\x80\xaf"), R"(\xe0\x80\xaf)");
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  EXPECT_EQ(Printable("\xe2\x82"), R"(\xe2\x82)");
}

}  // namespace
}  // namespace culvert
