// What the tests of this folder share.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"

namespace culvert::test {

inline testing::AssertionResult Mentions(std::string_view text, std::string_view part) {
  if (text.contains(part)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" does not mention \"" << part << '"';
}

template <typename T, typename E>
testing::AssertionResult FailsWith(const Result<T, E>& result, std::string_view part) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  return Mentions(result.error().message, part);
}

// The pattern's period is prime, so that a misplaced record or block shows.
inline std::string Pattern(std::size_t size) {
  std::string text(size, '\0');
  for (std::size_t i = 0; i < size; ++i) text[i] = static_cast<char>(i % 251);
  return text;
}

}  // namespace culvert::test
