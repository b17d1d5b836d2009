#include "base/failure.h"

#include <gtest/gtest.h>

#include <cerrno>

namespace culvert {
namespace {

TEST(SocketFailure, AProhibitedOrDeadPathIsUnreachableAndWorthAnotherEndpoint) {
  for (const int code : {EACCES, EPERM, EKEYREVOKED, EBADMSG, EPROTO, EAGAIN, EHOSTUNREACH,
                         ENETUNREACH, ECONNREFUSED, ETIMEDOUT}) {
    const Failure failure = Failure::OfSocket(code);
    EXPECT_EQ(ToString(failure.reason), "unreachable") << failure.message;
    EXPECT_EQ(failure.side, Side::kPeer) << failure.message;
    EXPECT_EQ(failure.retry, Retry::kOtherEndpoint) << failure.message;
  }
}

TEST(SocketFailure, TheProxysOwnShortageBlamesNoEndpoint) {
  for (const int code : {EMFILE, ENFILE, ENOMEM, ENOBUFS}) {
    const Failure failure = Failure::OfSocket(code);
    EXPECT_EQ(ToString(failure.reason), "overloaded") << failure.message;
    EXPECT_EQ(failure.side, Side::kLocal) << failure.message;
    EXPECT_EQ(failure.retry, Retry::kNever) << failure.message;
  }
}

TEST(SocketFailure, APrefixChangesOnlyTheMessage) {
  const Failure failure = Failure::OfSocket(ECONNREFUSED).Prefixed("io error");
  EXPECT_EQ(failure.message, "io error: Connection refused");
  EXPECT_EQ(failure.reason, Reason::kRefused);
  EXPECT_EQ(failure.retry, Retry::kOtherEndpoint);
  EXPECT_EQ(failure.code, ECONNREFUSED);
}

}  // namespace
}  // namespace culvert
