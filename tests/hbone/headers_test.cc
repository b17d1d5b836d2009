#include "hbone/headers.h"

#include <gtest/gtest.h>

namespace culvert::hbone {
namespace {

TEST(Forwarded, NamesTheClientAndThenTheService) {
  const SocketAddress client{IpAddress::Loopback(Family::kV6), 4000};
  EXPECT_EQ(FormatForwarded(client, ""), R"(for="[::1]:4000")");
  EXPECT_EQ(FormatForwarded(client, "db.shop.svc"), R"(for="[::1]:4000";host=db.shop.svc)");
}

TEST(Forwarded, LeavesOutAHostThatCouldAddParameters) {
  for (const char* host : {"a;for=b", "a,b", "a b", "a\"", "a\r\nx: y", "caf\xc3\xa9"}) {
    EXPECT_EQ(FormatForwarded({}, host), R"(for="0.0.0.0:0")") << host;
  }
}

TEST(Forwarded, YieldsItsFirstHost) {
  EXPECT_EQ(ForwardedHost(R"(for="1.2.3.4:5";host=a)"), "a");
  EXPECT_EQ(ForwardedHost(R"(for=x, Host="b" ;host=c)"), "b");
  EXPECT_EQ(ForwardedHost("host=\""), "\"");
  for (const char* header : {"", ";;,=", "for=host", "ghost=a", "host"}) {
    EXPECT_EQ(ForwardedHost(header), "") << header;
  }
}

TEST(Traceparent, HasTheStandardShapeAndIsNewEachTime) {
  Random random(1);
  const std::string first = NewTraceparent(random);
  ASSERT_EQ(first.size(), 55U);
  EXPECT_TRUE(first.starts_with("00-") && first[35] == '-' && first.ends_with("-00")) << first;
  EXPECT_NE(NewTraceparent(random), first);
}

TEST(Request, JoinsRepeatedBaggageLines) {
  Request request;
  request.Add("baggage", "a=1");
  request.Add("unknown", "b=2");
  request.Add("baggage", "c=3");
  EXPECT_EQ(request.baggage, "a=1,c=3");
}

TEST(Response, TellsADenialFromAnyOtherRefusal) {
  const Failure denied = Response{.status = 401}.ToFailure();
  EXPECT_EQ(denied.message, "http status: 401 Unauthorized");
  EXPECT_EQ(denied.reason, Reason::kPeerDenied);
  EXPECT_EQ(denied.retry, Retry::kNever);
  const Failure refused =
      Response{.status = 503, .proxy_status = FormatProxyStatus("connection_refused")}.ToFailure();
  EXPECT_EQ(refused.message, "http status: 503 Service Unavailable (connection_refused)");
  EXPECT_EQ(refused.side, Side::kBeyond);
  EXPECT_EQ(refused.retry, Retry::kOtherEndpoint);
}

}  // namespace
}  // namespace culvert::hbone
