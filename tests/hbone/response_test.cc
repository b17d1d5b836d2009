// Which answers to a CONNECT open its stream, and which lose it.

#include <gtest/gtest.h>

#include <string>

#include "tests/hbone/raw_peer.h"

namespace culvert::hbone::raw {
namespace {

std::string Status(const std::string& status, std::uint8_t flags = 0) {
  return Headers(1, {{":status", status}}, flags);
}

TEST(ResponseToConnect, AnySuccessOpensTheStreamWhateverLengthItStates) {
  for (const std::string status : {"200", "201", "202", "204", "205", "299"}) {
    Peer peer(/*server=*/false);
    const Reader& reader = peer.Request();

    peer.Write(Status("103") + Headers(1, {{":status", status}, {"content-length", "0"}}) +
               Frame(kData, 0, 1, "hello"));

    EXPECT_TRUE(reader.opened) << status;
    EXPECT_EQ(reader.received, "hello") << status;
    EXPECT_FALSE(reader.failure) << status;
  }
}

TEST(ResponseToConnect, ARedirectionIsARefusal) {
  Peer peer(/*server=*/false);
  const Reader& reader = peer.Request();
  peer.Write(Status("300"));
  EXPECT_FALSE(reader.opened);
  EXPECT_EQ(reader.failure.value_or(Failure()).message, "http status: 300");
}

TEST(ResponseToConnect, AMalformedOneResetsOnlyItsStream) {
  const auto with = [](const std::string& name, const std::string& value) {
    return Headers(1, {{":status", "200"}, {name, value}});
  };
  for (const std::string& answer :
       {Headers(1, {}), Status("20"), Status("0200"), Status("099"), Status("2xx"), Status("101"),
        Headers(1, {{"baggage", "a=b"}, {":status", "200"}}), with(":status", "200"),
        with(":path", "/"), with("Baggage", "a=b"), with("", "a"), with("baggage", "a\nb"),
        with("baggage", " a"), with("connection", "close"), Status("100", kEndStream),
        Status("100") + Frame(kData, 0, 1, "early"), Status("100") + Frame(kData, kEndStream, 1)}) {
    SCOPED_TRACE(testing::PrintToString(answer));
    Peer peer(/*server=*/false);
    const Reader& reader = peer.Request();

    peer.Write(answer);

    EXPECT_FALSE(reader.opened);
    EXPECT_EQ(reader.received, "");
    EXPECT_EQ(reader.failure.value_or(Failure()).reason, Reason::kProtocol);
    ASSERT_EQ(peer.SentOf(kReset).size(), 1U);
    EXPECT_EQ(peer.SentOf(kReset).front().first, kProtocolError);
    EXPECT_TRUE(peer.Open().opened);
  }
}

}  // namespace
}  // namespace culvert::hbone::raw
