#include "control/message.h"

#include <gtest/gtest.h>

#include <string>

namespace culvert::control {
namespace {

TEST(MessageTest, DiscardingGivesBackTheFrontAndKeepsTheRest) {
  Message message(std::string(3 * kReleaseStepBytes, 'x'));
  const std::size_t count = (2 * kReleaseStepBytes) + 1;
  message.Discard(count);
  EXPECT_EQ(message.bytes()[kReleaseStepBytes], '\0');
  EXPECT_EQ(message.bytes().find_first_not_of('x', count), std::string::npos);
}

}  // namespace
}  // namespace culvert::control
