// Malformed queries, TCP connections, and a pod's arrival and departure.

#include <sys/socket.h>

#include "base/random.h"
#include "dns/message.h"
#include "dns/tcp_server.h"
#include "tests/dns/harness.h"

namespace culvert::dns::testing {
namespace {

using std::chrono_literals::operator""s;
using std::chrono_literals::operator""ms;

Message Patched(Message message, std::size_t at, std::uint8_t value) {
  message.at(at) = value;
  return message;
}

Message Joined(Message first, Bytes second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Serving : public DnsTest {
 protected:
  Serving() {
    store_.Upsert(mesh::Service{
        .ns = "ns1", .hostname = "known.ns1.svc.cluster.local", .vips = {{.ip = Ip("10.0.0.1")}}});
  }

  // Returns the error that a message gets, which must be the same over both protocols.
  std::string Verdict(const Message& message) {
    const Message reply = Exchange(message, Transport::kUdp);
    EXPECT_EQ(Exchange(message, Transport::kTcp), reply);
    EXPECT_EQ(Parse(reply).id, kQueryId);
    EXPECT_TRUE(resolver_.heard.empty());
    return Parse(reply).rcode;
  }

  bool IsOpen(Peer& peer) {
    RunUntilIdle();
    return !peer.Receive() && !peer.ended();
  }

  Message query_ = QueryFor("known");
  Message edns_query_ = QueryFor("known", "A", 1232);
};

TEST_F(Serving, AQueryCutShortAnywhereIsAFormatError) {
  for (Message cut = edns_query_; cut.size() > kHeaderBytes;) {
    cut.pop_back();
    EXPECT_EQ(Verdict(cut), "FORMERR") << cut.size();
  }
}

TEST_F(Serving, AnyNumberOfQuestionsButOneIsAFormatError) {
  EXPECT_EQ(Verdict(Patched(query_, 5, 0)), "FORMERR");
  EXPECT_EQ(Verdict(Joined(Patched(query_, 5, 2), Bytes(query_).subspan(kHeaderBytes))), "FORMERR");
}

TEST_F(Serving, AnImpossibleNameIsAFormatError) {
  const Message header(query_.begin(), query_.begin() + kHeaderBytes);
  const auto with_last_label = [&](std::uint8_t length) {
    Message message = header;
    for (int i = 0; i < 3; ++i) message = Joined(message, Message(64, 63));
    return Joined(Joined(message, Message(1 + length, length)), Message{0, 0, 1, 0, 1});
  };
  EXPECT_EQ(Verdict(Joined(header, Message{0xc0, 12, 0, 1, 0, 1})), "FORMERR");
  EXPECT_EQ(Verdict(Patched(query_, kHeaderBytes, 64)), "FORMERR");
  EXPECT_EQ(Verdict(with_last_label(62)), "FORMERR");
  EXPECT_EQ(Parse(Exchange(with_last_label(61))).rcode, "NXDOMAIN");
}

TEST_F(Serving, BadEdnsGetsItsOwnErrors) {
  const Bytes opt = Bytes(edns_query_).subspan(query_.size());
  EXPECT_EQ(Verdict(Joined(Patched(edns_query_, 11, 2), opt)), "FORMERR");
  EXPECT_EQ(Verdict(Joined(Patched(query_, 7, 1), opt)), "FORMERR");
  EXPECT_EQ(Verdict(Patched(edns_query_, query_.size() + 6, 1)), "BADVERS");
}

TEST_F(Serving, AQueryOneByteTooLongIsAFormatError) {
  query_.resize(kMaxQueryBytes);
  EXPECT_EQ(Verdict(query_), "NOERROR");
  query_.push_back(0);
  EXPECT_EQ(Verdict(query_), "FORMERR");
}

TEST_F(Serving, ResponsesAndScrapsGetNoReply) {
  for (const Transport transport : {Transport::kUdp, Transport::kTcp}) {
    Peer peer = Dial(transport);
    peer.Send({});
    peer.Send(Message(kHeaderBytes - 1));
    peer.Send(ResponseTo(QueryFor("other"), {}));
    peer.Send(query_);
    EXPECT_EQ(Parse(Await(peer)).question, "known. IN A");
  }
}

TEST_F(Serving, AReplyEchoesTheQuerysBitsAndSize) {
  const Message unusual = Patched(Patched(QueryFor("known", "A", 100), 2, 0), 3, 0x10);
  const Parsed reply = Parse(Exchange(Patched(unusual, unusual.size() - 4, 0x80)));
  EXPECT_EQ(reply.flags, "qr aa ra cd");
  EXPECT_EQ(reply.edns_bytes, 512);
  EXPECT_TRUE(reply.dnssec_ok);
  EXPECT_EQ(Ask("known").edns_bytes, 0);
}

TEST(Messages, MutatedOnesAreReadAndCutWithoutHarm) {
  const Message query = QueryFor("www.example", "A", 1232);
  Texts records(40, "web.example. 9 IN A 192.0.2.1");
  records.front() = "www.example. 9 IN CNAME web.example.";
  const Message response = ResponseTo(query, records);
  const Query sound = ParseQuery(query).value();
  Random random(1);
  const auto mutated = [&random](Message message) {
    for (int i = 0; i < 3; ++i)
      message[random.Below(message.size())] = static_cast<std::uint8_t>(random());
    return message;
  };
  for (int round = 0; round < 3000; ++round) {
    const auto parsed = ParseQuery(mutated(query));
    const Message reply =
        parsed ? MakeReply(*parsed, {.authoritative = true}, kPlainUdpBytes) : parsed.error();
    ASSERT_TRUE(reply.empty() || Parse(reply).flags.starts_with("qr")) << round;
    Message relayed = mutated(response);
    ASSERT_LE(ReadAddresses(sound, relayed).value_or(std::vector<IpAddress>()).size(),
              records.size());
    Age(relayed, 5);
    Truncate(relayed, kPlainUdpBytes);
    ASSERT_LE(relayed.size(), kPlainUdpBytes) << round;
  }
}

TEST_F(Serving, PipelinedQueriesAreAllAnsweredAfterAHalfClose) {
  Peer peer = Dial(Transport::kTcp);
  for (int i = 0; i < 100; ++i) peer.Send(query_);
  ASSERT_EQ(::shutdown(peer.fd(), SHUT_WR), 0);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(Parse(Await(peer)).Data(), Texts{"10.0.0.1"});
  AwaitEnd(peer);
}

TEST_F(Serving, ASlowQueryHoldsUpNoOtherUntilThePipelineIsFull) {
  resolver_.on_query = nullptr;
  Peer peer = Dial(Transport::kTcp);
  peer.Send(QueryFor("slow.example"));
  peer.Send(query_);
  EXPECT_EQ(Parse(Await(peer)).question, "known. IN A");
  for (std::size_t i = 0; i < kMaxPipelinedQueries; ++i) peer.Send(QueryFor("slow.example"));
  AwaitHeard(kMaxPipelinedQueries);
  RunUntilIdle();
  EXPECT_EQ(resolver_.heard.size(), kMaxPipelinedQueries);
  resolver_.heard[0].reply(ResponseTo(resolver_.heard[0].query, {}));
  AwaitHeard(kMaxPipelinedQueries + 1);
}

TEST_F(Serving, AnIdleConnectionEndsFiveSecondsAfterItsLastReply) {
  Peer peer = Dial(Transport::kTcp);
  Advance(4s);
  peer.Send(query_);
  Await(peer);
  Advance(4999ms);
  EXPECT_TRUE(IsOpen(peer));
  Advance(1ms);
  AwaitEnd(peer);
}

TEST_F(Serving, ATrickledQueryHasTenSecondsInAll) {
  const Message frame = Framed(query_);
  Peer patient = Dial(Transport::kTcp);
  Peer endless = Dial(Transport::kTcp);
  for (std::size_t i = 0; i < 3; ++i) {
    patient.SendRaw(Bytes(frame).subspan(i, 1));
    endless.SendRaw(Bytes(frame).subspan(i, 1));
    Advance(3333ms);
  }
  patient.SendRaw(Bytes(frame).subspan(3));
  EXPECT_EQ(Parse(Await(patient)).rcode, "NOERROR");
  EXPECT_TRUE(IsOpen(endless));
  Advance(1ms);
  AwaitEnd(endless);
}

TEST_F(Serving, AClientThatNeverReadsIsReadNoFurtherAndThenDropped) {
  mesh::Service wide{.ns = "ns1", .hostname = "wide.ns1.svc.cluster.local"};
  for (int i = 0; i < 250; ++i) wide.vips.push_back({.ip = Ip("fd00::" + std::to_string(i))});
  store_.Upsert(wide);
  Peer peer = Dial(Transport::kTcp);
  Message burst;
  for (int i = 0; i < 2000; ++i) burst = Joined(std::move(burst), Framed(QueryFor("wide", "AAAA")));
  peer.SendRaw(burst);
  std::string page = "none yet";
  RunUntil([&] {
    RunUntilIdle();
    return std::exchange(page, MetricsPage()) == MetricsPage();
  });
  EXPECT_FALSE(page.contains("} 2000\n"));
  RunUntil([&] {
    Advance(10s);
    return loop_.open_descriptors() == 2;
  });
}

TEST_F(Serving, IdleConnectionsMakeWayForANewOne) {
  resolver_.on_query = nullptr;
  Peer busy = Dial(Transport::kTcp);
  busy.Send(QueryFor("slow.example"));
  AwaitHeard(1);
  std::vector<Peer> idle;
  for (std::size_t i = 1; i < kMaxTcpConnections; ++i) idle.push_back(Dial(Transport::kTcp));
  EXPECT_TRUE(IsOpen(idle[0]));
  EXPECT_EQ(Parse(Exchange(query_, Transport::kTcp)).rcode, "NOERROR");
  AwaitEnd(idle[0]);
  EXPECT_TRUE(IsOpen(idle[1]));
  EXPECT_TRUE(IsOpen(busy));
}

TEST_F(Serving, ANewPodsQueryWaitsForItsRecord) {
  store_.RemoveWorkload("client");
  Peer peer = Dial(Transport::kUdp);
  peer.Send(query_);
  Advance(4999ms);
  EXPECT_TRUE(IsOpen(peer));
  store_.Upsert(Client());
  store_.Publish();
  EXPECT_EQ(Parse(Await(peer)).Data(), Texts{"10.0.0.1"});
  Advance(1s);
  EXPECT_TRUE(IsOpen(peer));
}

TEST_F(Serving, WithoutThePodsRecordEvenOutsideNamesFail) {
  store_.RemoveWorkload("client");
  Peer peer = Dial(Transport::kTcp);
  peer.Send(QueryFor("www.example"));
  Advance(3s);
  store_.RemoveService(
      "ns1/known.ns1.svc.cluster.local");  // News that does not help must not restart the wait.
  store_.Publish();
  Advance(2s);
  EXPECT_EQ(Parse(Await(peer)).rcode, "SERVFAIL");
  EXPECT_TRUE(resolver_.heard.empty());
  EXPECT_TRUE(
      MetricsPage().contains(R"(service="unknown",source_canonical_revision="unknown"} 1)"));
}

TEST_F(Serving, StoppingReleasesEverySocketAndThePod) {
  resolver_.on_query = nullptr;
  Peer udp = Dial(Transport::kUdp);
  Peer tcp = Dial(Transport::kTcp);
  udp.Send(QueryFor("slow.example"));
  tcp.Send(QueryFor("slow.example"));
  Found found;
  const auto lookup = server_->Resolve("slow.example", Family::kV4, Into(found));
  AwaitHeard(3);
  server_.reset();
  EXPECT_EQ(pod_.use_count(), 1);
  EXPECT_FALSE(found);
  EXPECT_EQ(Await(found), Texts{"the pod's DNS proxy has stopped"});
  AwaitEnd(tcp);
  RunUntil([&] { return loop_.open_descriptors() == 0; });
}

}  // namespace
}  // namespace culvert::dns::testing
