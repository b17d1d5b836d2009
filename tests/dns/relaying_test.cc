// Messages that are no ordinary lookup: other opcodes, signed queries and zone transfers.

#include <sys/socket.h>

#include "dns/message.h"
#include "tests/dns/harness.h"
#include "tests/dns/records.h"

namespace culvert::dns::testing {
namespace {

constexpr std::uint8_t kStatusOpcode = 2;
constexpr std::uint8_t kNotifyOpcode = 4;
constexpr std::uint8_t kUpdateOpcode = 5;

Message WithOpcode(Message message, std::uint8_t opcode) {
  message.at(2) = static_cast<std::uint8_t>(opcode << 3U);
  return message;
}

Message AsResponse(Message message) {
  message.at(2) |= 0x80U;
  return message;
}

class Relaying : public DnsTest {
 protected:
  Relaying() { store_.Upsert(Kube("x", "ns1", {"10.0.0.1"})); }

  // Returns once the resolver has heard the query, which it leaves unanswered.
  Peer StartTransfer(const std::string& type = "AXFR") {
    resolver_.on_query = nullptr;
    resolver_.heard.clear();
    Peer peer = Dial(Transport::kTcp);
    peer.Send(QueryFor("zone.example", type));
    AwaitHeard(1);
    return peer;
  }

  void ExpectPartArrives(Peer& peer, int number) {
    const FakeResolver::Heard& asked = resolver_.heard.at(0);
    const Message part =
        ResponseTo(asked.query, {fmt::format("zone.example. 60 IN A 192.0.2.{}", number)});
    asked.reply(part);
    EXPECT_EQ(Await(peer), part);
  }
};

TEST_F(Relaying, OtherOpcodesReachTheServerUnchangedEveryTime) {
  resolver_.on_query = [](const FakeResolver::Heard& asked) {
    asked.reply(ResponseTo(asked.query, {"x. 60 IN A 192.0.2.1"}));
  };
  for (const Transport transport : {Transport::kUdp, Transport::kTcp, Transport::kUdp}) {
    for (const std::uint8_t opcode : {kStatusOpcode, kNotifyOpcode, kUpdateOpcode}) {
      resolver_.heard.clear();
      const Message message = WithOpcode(QueryFor("x"), opcode);
      EXPECT_EQ(Parse(Exchange(message, transport)).Data(), Texts{"192.0.2.1"});
      EXPECT_EQ(resolver_.heard.at(0).query, message);
      EXPECT_EQ(resolver_.heard.at(0).transport, transport);
    }
  }
}

TEST_F(Relaying, AnotherOpcodeNeedsNoQuestion) {
  const Message bare = WithOpcode(Message(kHeaderBytes), kStatusOpcode);
  resolver_.on_query = [](const FakeResolver::Heard& asked) {
    asked.reply(AsResponse(WithOpcode(asked.query, kNotifyOpcode)));
    asked.reply(AsResponse(asked.query));
  };
  EXPECT_EQ(Exchange(bare), AsResponse(bare));
  WriteResolvConf("nameserver 127.0.0.2\n");
  EXPECT_EQ(Parse(Exchange(bare)).rcode, "SERVFAIL");
}

TEST_F(Relaying, ASignedQueryKeepsItsIdAndIsNotAnsweredFromTheMesh) {
  resolver_.on_query = [](const auto& asked) { asked.reply(AsResponse(asked.query)); };
  for (const std::uint16_t type : {kTypeSig, kTypeTsig}) {
    Message query = QueryFor("x");
    query.at(kHeaderBytes - 1) = 1;
    const Message signature = {0, 0, static_cast<std::uint8_t>(type), 0, 255, 0, 0, 0, 0, 0, 1, 7};
    query.insert(query.end(), signature.begin(), signature.end());
    EXPECT_EQ(Exchange(query), AsResponse(query));
    EXPECT_EQ(resolver_.heard.back().query, query);
  }
}

TEST_F(Relaying, ALargeUpdateNeedsTcp) {
  Message update = WithOpcode(QueryFor("zone.example", "SOA"), kUpdateOpcode);
  const Message done = AsResponse(update);
  resolver_.on_query = [&done](const FakeResolver::Heard& asked) { asked.reply(done); };
  update.resize(kMaxQueryBytes + 1);
  EXPECT_EQ(Parse(Exchange(update)).rcode, "FORMERR");
  EXPECT_EQ(Exchange(update, Transport::kTcp), done);
  EXPECT_EQ(resolver_.heard.at(0).query, update);
}

TEST_F(Relaying, ATransferLastsWhileMessagesComeAndEndsWithItsServer) {
  for (const char* type : {"AXFR", "IXFR"}) {
    Peer peer = StartTransfer(type);
    for (int part = 0; part < 3; ++part) {
      Advance(options_.transfer_idle_timeout - std::chrono::seconds(1));
      ExpectPartArrives(peer, part);
    }
    peer.Send(QueryFor("x"));
    EXPECT_EQ(Parse(Await(peer)).Data(), Texts{"10.0.0.1"});
    resolver_.HangUp();
    AwaitEnd(peer);
  }
}

TEST_F(Relaying, ATransferOutlivesAHalfCloseButNotSilence) {
  Peer peer = StartTransfer();
  ASSERT_EQ(::shutdown(peer.fd(), SHUT_WR), 0);
  RunUntilIdle();
  ExpectPartArrives(peer, 1);
  ExpectPartArrives(peer, 2);
  Advance(options_.transfer_idle_timeout);
  AwaitEnd(peer);
  RunUntil([&] { return loop_.open_descriptors() == 2; });  // The listeners.
}

TEST_F(Relaying, ATransferFromAnUnreachableServerFails) {
  WriteResolvConf("nameserver 127.0.0.2\n");
  EXPECT_EQ(Parse(Exchange(QueryFor("zone.example", "AXFR"), Transport::kTcp)).rcode, "SERVFAIL");
}

}  // namespace
}  // namespace culvert::dns::testing
