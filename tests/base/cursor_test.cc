#include "base/cursor.h"

#include <gtest/gtest.h>

#include <array>

namespace culvert {
namespace {

TEST(Cursor, AReadPastTheEndConsumesNothing) {
  constexpr std::array<std::uint8_t, 3> kInput = {1, 2, 3};
  Cursor cursor(kInput);
  EXPECT_FALSE(cursor.TakeU32());
  EXPECT_EQ(cursor.TakeU16(), 0x0102);
  EXPECT_FALSE(cursor.TakeU16());
  EXPECT_EQ(cursor.TakeU8(), 3);
}

}  // namespace
}  // namespace culvert
