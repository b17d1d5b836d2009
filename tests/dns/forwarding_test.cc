// Names that the mesh does not know: relaying, matching, retries, the cache and the bounds.

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>

#include "dns/forward.h"
#include "tests/dns/harness.h"

namespace culvert::dns::testing {
namespace {

using std::chrono_literals::operator""s;
using std::chrono_literals::operator""ms;

constexpr const char* kOutsideRecord = "www.example. 60 IN A 192.0.2.1";
constexpr const char* kOutsideSoa = "example. 60 IN SOA ns.example. root.example. 1 2 3 4 20";

Texts ManyRecords(int count) {
  Texts records;
  for (int i = 0; i < count; ++i) records.push_back(fmt::format("large.com. 60 IN A 10.0.0.{}", i));
  return records;
}

class Forwarding : public DnsTest {
 protected:
  // Sends a query that the first resolver hears and does not answer.
  Peer AskUnanswered(const std::string& name = "www.example") {
    resolver_.on_query = nullptr;
    Peer peer = Dial(Transport::kUdp);
    peer.Send(QueryFor(name));
    AwaitHeard(resolver_.heard.size() + 1);
    return peer;
  }

  FakeResolver& AddResolver(std::string_view ip) {
    return resolvers_.emplace_back(SocketAddress{Ip(ip), options_.server_port});
  }

  // Returns how many of two equal queries reach a resolver that gives this response.
  std::size_t QueriesHeard(const Message& query, const Texts& records,
                           Rcode rcode = Rcode::kNoError) {
    resolver_.heard.clear();
    resolver_.AnswerWith(records, rcode);
    Exchange(query);
    Exchange(query);
    return resolver_.heard.size();
  }

  [[nodiscard]] std::string Counted(std::string_view metric) const {
    const std::string page = MetricsPage();
    const std::size_t value = page.find("} ", page.find(fmt::format("\n{}{{", metric))) + 2;
    return page.substr(value, page.find('\n', value) - value);
  }
};

TEST_F(Forwarding, AnOutsideNameComesBackUnaltered) {
  const Texts records = {"www.example. 60 IN CNAME web.example.", "web.example. 9 IN A 192.0.2.1",
                         kOutsideSoa, "+ns.example. 60 IN A 192.0.2.53"};
  resolver_.AnswerWith(records);
  for (const Transport transport : {Transport::kUdp, Transport::kTcp}) {
    Message query = QueryFor("wWw.example", transport == Transport::kUdp ? "A" : "TXT", 1400);
    query[query.size() - 4] = 0x80;  // DNSSEC OK.
    const Message reply = Exchange(query, transport);
    EXPECT_EQ(reply, ResponseTo(query, records));
    EXPECT_EQ(Parse(reply).flags, "qr rd ra");
    EXPECT_EQ(Parse(reply).additionals.size(), 1);
    SetId(resolver_.heard.back().query, kQueryId);
    EXPECT_EQ(resolver_.heard.back().query, query);
  }
}

TEST_F(Forwarding, AMissingNameKeepsItsSoaAndIsNoFailure) {
  resolver_.AnswerWith({kOutsideSoa}, Rcode::kNxDomain);
  const Parsed reply = Ask("gone.example");
  EXPECT_EQ(reply.rcode + " " + reply.flags, "NXDOMAIN qr rd ra");
  EXPECT_EQ(reply.authorities, Texts{kOutsideSoa});
  EXPECT_EQ(Counted("istio_dns_upstream_failures_total"), "0");

  resolver_.AnswerWith({}, Rcode::kRefused);
  EXPECT_EQ(Ask("secret.example").rcode, "REFUSED");
  EXPECT_EQ(Counted("istio_dns_upstream_failures_total"), "1");
  EXPECT_EQ(Counted("istio_dns_upstream_requests_total"), "2");
  EXPECT_EQ(Counted("istio_dns_upstream_request_duration_seconds_count"), "2");
}

TEST_F(Forwarding, ATruncatedResponseIsFetchedOverTcpAndCutToFit) {
  resolver_.on_query = [](const FakeResolver::Heard& asked) {
    Message response = ResponseTo(asked.query, ManyRecords(256));
    if (asked.transport == Transport::kUdp) Truncate(response, kPlainUdpBytes);
    asked.reply(response);
  };
  EXPECT_EQ(Parse(Exchange(QueryFor("large.com"), Transport::kTcp)).answers.size(), 256);
  const Parsed with_edns = Parse(Exchange(QueryFor("large.com", "A", 1232)));
  EXPECT_EQ(with_edns.answers.size(), 74);
  EXPECT_EQ(with_edns.flags, "qr tc rd ra");
  EXPECT_EQ(with_edns.edns_bytes, 1232);
  EXPECT_EQ(Exchange(QueryFor("large.com")).size(), 507);
}

TEST_F(Forwarding, OnlyTheRightIdQuestionAndSourceAreBelieved) {
  Peer peer = AskUnanswered();
  const FakeResolver::Heard asked = resolver_.heard.back();
  const Texts lie = {"www.example. 60 IN A 192.0.2.66"};
  Message wrong_id = ResponseTo(asked.query, lie);
  wrong_id[1] ^= 1U;
  asked.reply(wrong_id);
  for (Message other : {QueryFor("www.exampla"), QueryFor("www.example", "AAAA"), QueryFor("w")}) {
    SetId(other, Parse(asked.query).id);
    asked.reply(ResponseTo(other, lie));
  }
  asked.reply(asked.query);
  asked.reply({});
  Peer::Dial(asked.from, Transport::kUdp).Send(ResponseTo(asked.query, lie));
  RunUntilIdle();
  asked.reply(ResponseTo(asked.query, {kOutsideRecord}));
  EXPECT_EQ(Parse(Await(peer)).answers, Texts{kOutsideRecord});
}

TEST_F(Forwarding, ABareHeaderReachesTheClientOnlyIfItIsAnError) {
  for (const Rcode error : {Rcode::kFormErr, Rcode::kServFail, Rcode::kNotImp, Rcode::kRefused}) {
    Peer peer = Dial(Transport::kUdp);
    resolver_.on_query = [error](const FakeResolver::Heard& asked) {
      for (const Rcode rcode : {Rcode::kNoError, Rcode::kNxDomain, error}) {
        const auto code = static_cast<std::uint8_t>(rcode);
        asked.reply({asked.query[0], asked.query[1], 0x81, code, 0, 0, 0, 0, 0, 0, 0, 0});
      }
    };
    peer.Send(QueryFor("www.example"));
    const Message reply = Await(peer);
    EXPECT_EQ(reply.size(), kHeaderBytes);
    EXPECT_EQ(ReadHeader(reply).value_or(Header()).rcode(), error);
  }
}

TEST_F(Forwarding, IdsAndPortsDifferFromQueryToQuery) {
  std::set<std::uint16_t> ids;
  std::set<std::uint16_t> ports;
  for (int i = 0; i < 20; ++i) {
    Ask("www.example");
    ids.insert(Parse(resolver_.heard.back().query).id);
    ports.insert(resolver_.heard.back().from.port);
  }
  EXPECT_GT(ids.size(), 15);
  EXPECT_GT(ports.size(), 15);
}

TEST_F(Forwarding, ASilentResolverIsAskedAgainAsResolvConfSays) {
  WriteResolvConf("nameserver 127.0.0.1\noptions timeout:2 attempts:2\n");
  Peer peer = AskUnanswered();
  Advance(1999ms);
  EXPECT_EQ(resolver_.heard.size(), 1);
  Advance(1ms);
  AwaitHeard(2);
  EXPECT_FALSE(peer.Receive());
  Advance(2s);
  EXPECT_EQ(Parse(Await(peer)).rcode, "SERVFAIL");
  EXPECT_EQ(resolver_.heard.size(), 2);
  EXPECT_EQ(Counted("istio_dns_upstream_failures_total"), "1");
}

TEST_F(Forwarding, NoQueryOutlivesItsDeadline) {
  WriteResolvConf("nameserver 127.0.0.1\noptions timeout:30\n");
  Peer peer = AskUnanswered();
  Advance(9999ms);
  EXPECT_FALSE(peer.Receive());
  Advance(1ms);
  EXPECT_EQ(Parse(Await(peer)).rcode, "SERVFAIL");
  RunUntilIdle();
  EXPECT_EQ(loop_.open_descriptors(), 2);  // The listeners.
}

TEST_F(Forwarding, TheSecondServerIsAskedWhenTheFirstIsSlowAndEitherMayAnswer) {
  WriteResolvConf("nameserver 127.0.0.1\nnameserver 127.0.0.2\n");
  FakeResolver& second = AddResolver("127.0.0.2");
  Peer peer = AskUnanswered();
  Advance(299ms);
  EXPECT_TRUE(second.heard.empty());
  Advance(1ms);
  RunUntil([&] { return !second.heard.empty(); });
  resolver_.heard.back().reply(ResponseTo(resolver_.heard.back().query, {kOutsideRecord}));
  EXPECT_EQ(Parse(Await(peer)).answers, Texts{kOutsideRecord});

  second.AnswerWith({}, Rcode::kNxDomain);
  peer = AskUnanswered("other.example");
  Advance(300ms);
  EXPECT_EQ(Parse(Await(peer)).rcode, "NXDOMAIN");
}

// The fixture's resolver holds its port on one loopback address, so no other program has it on all.
TEST_F(Forwarding, ARefusingServerCostsNoTime) {
  WriteResolvConf("nameserver 127.0.0.2\nnameserver 127.0.0.1\n");
  EXPECT_EQ(Ask("www.example").rcode, "NXDOMAIN");
  WriteResolvConf("nameserver 127.0.0.2\n");
  EXPECT_EQ(Ask("www.example").rcode, "SERVFAIL");
}

TEST_F(Forwarding, WithNoNameserverLoopbackIsAsked) {
  WriteResolvConf("search example\n");
  resolver_.AnswerWith({kOutsideRecord});
  EXPECT_EQ(Ask("www.example").answers, Texts{kOutsideRecord});
}

TEST_F(Forwarding, UseVcMeansTcp) {
  WriteResolvConf("options use-vc\n");
  EXPECT_EQ(Ask("www.example").rcode, "NXDOMAIN");
  EXPECT_EQ(resolver_.heard.at(0).transport, Transport::kTcp);
}

TEST_F(Forwarding, AServerThatDeclinesMakesWayForTheNext) {
  WriteResolvConf("nameserver 127.0.0.1\nnameserver 127.0.0.2\n");
  FakeResolver& second = AddResolver("127.0.0.2");
  second.AnswerWith({"www.example. 0 IN A 192.0.2.2"});
  for (const Rcode rcode : {Rcode::kServFail, Rcode::kNotImp, Rcode::kRefused}) {
    resolver_.AnswerWith({}, rcode);
    EXPECT_EQ(Ask("www.example").Data(), Texts{"192.0.2.2"});
  }
  second.AnswerWith({}, Rcode::kRefused);
  EXPECT_EQ(Ask("www.example").rcode, "REFUSED");
  resolver_.AnswerWith({}, Rcode::kNxDomain);
  EXPECT_EQ(Ask("www.example").rcode, "NXDOMAIN");
  EXPECT_EQ(second.heard.size(), 4);
}

TEST_F(Forwarding, AnAddressedServerIsAskedOnceInTheClientsProtocol) {
  resolver_.on_query = nullptr;
  Origin origin{loop_, pod_, {loop_, kMiB}};
  const Query query = ParseQuery(QueryFor("www.example")).value();
  std::string error;
  const Forward forward(origin, query, Route::Addressed({resolver_.address()}, Transport::kTcp),
                        now_ + 10s,
                        [&](const Result<Message>& result) { error = result.error().message; });
  AwaitHeard(1);
  Advance(9s);
  resolver_.HangUp();
  RunUntil([&] { return !error.empty(); });
  EXPECT_EQ(error, fmt::format("{}: connection closed before the answer", resolver_.address()));
  ASSERT_EQ(resolver_.heard.size(), 1);
  EXPECT_EQ(resolver_.heard[0].transport, Transport::kTcp);
}

TEST_F(Forwarding, TheHostsFileAndReservedNamesNeedNoQuery) {
  WriteHosts("192.0.2.7 Printer printer.example # office\nnonsense here\n");
  EXPECT_EQ(Ask("printer").Data(), Texts{"192.0.2.7"});
  EXPECT_EQ(Ask("app.localhost", "AAAA").Data(), Texts{"::1"});
  EXPECT_EQ(Ask("a.invalid").rcode, "NXDOMAIN");
  EXPECT_EQ(Ask("a.onion").rcode, "NXDOMAIN");
  EXPECT_TRUE(resolver_.heard.empty());
}

TEST_F(Forwarding, ACachedAnswerCountsDownAndExpires) {
  resolver_.AnswerWith({kOutsideRecord});
  Ask("www.example");
  Advance(59s);
  EXPECT_EQ(Ask("www.example").answers, Texts{"www.example. 1 IN A 192.0.2.1"});
  EXPECT_EQ(resolver_.heard.size(), 1);
  Advance(1s);
  EXPECT_EQ(Ask("www.example").answers, Texts{kOutsideRecord});
  EXPECT_EQ(Counted("istio_dns_upstream_requests_total"), "3");
}

TEST_F(Forwarding, OnlyWhatMayBeReusedIsCached) {
  EXPECT_EQ(QueriesHeard(QueryFor("a.example"), {}, Rcode::kNxDomain), 2);
  EXPECT_EQ(QueriesHeard(QueryFor("b.example"), {}), 2);
  EXPECT_EQ(QueriesHeard(QueryFor("c.example"), {kOutsideSoa}, Rcode::kServFail), 2);
  EXPECT_EQ(QueriesHeard(QueryFor("d.example"), {"d.example. 0 IN A 192.0.2.1"}), 2);
  Message with_cookie = QueryFor("www.example", "A", 1232);
  with_cookie.back() = 12;
  with_cookie.insert(with_cookie.end(), {0, 10, 0, 8, 1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_EQ(QueriesHeard(with_cookie, {kOutsideRecord}), 2);
  EXPECT_EQ(QueriesHeard(QueryFor("e.example"), {kOutsideSoa}, Rcode::kNxDomain), 1);
  Advance(20s);  // The SOA's last field.
  EXPECT_EQ(QueriesHeard(QueryFor("e.example"), {kOutsideSoa}, Rcode::kNxDomain), 1);
}

TEST_F(Forwarding, OneServersAnswerIsNeverGivenForAnother) {
  resolver_.AnswerWith({kOutsideRecord});
  AddResolver("127.0.0.2").AnswerWith({"www.example. 60 IN A 192.0.2.2"});
  EXPECT_EQ(Ask("www.example").Data(), Texts{"192.0.2.1"});
  WriteResolvConf("nameserver 127.0.0.2 # the new one\n");
  EXPECT_EQ(Ask("www.example").Data(), Texts{"192.0.2.2"});
}

TEST_F(Forwarding, TheCacheStaysWithinItsBudgetAndEmptiesAtRest) {
  Cache cache(loop_, 4 * kKiB);
  const Message response = ResponseTo(QueryFor("a"), {"a. 86400 IN A 192.0.2.1"});
  for (int i = 0; i < 1000; ++i) cache.Store(std::to_string(i), response);
  EXPECT_LE(cache.bytes(), 4 * kKiB);
  EXPECT_EQ(cache.Find("999"), response);
  EXPECT_EQ(cache.Find("0"), std::nullopt);
  Advance(kMaxCacheTime);
  EXPECT_EQ(cache.bytes(), 0);
}

TEST_F(Forwarding, OneQueryPastTheLimitFailsAtOnceWhileMeshNamesStillWork) {
  rlimit files{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  store_.Upsert(mesh::Service{
      .ns = "ns1", .hostname = "mesh.ns1.svc.cluster.local", .vips = {{.ip = Ip("10.0.0.1")}}});
  for (std::size_t i = 0; i < kMaxQueriesInFlight; ++i) AskUnanswered();
  EXPECT_EQ(Ask("www.example").rcode, "SERVFAIL");
  EXPECT_EQ(resolver_.heard.size(), kMaxQueriesInFlight);
  EXPECT_EQ(Ask("mesh").Data(), Texts{"10.0.0.1"});
  Advance(10s);
  resolver_.AnswerWith({kOutsideRecord});
  EXPECT_EQ(Ask("www.example").answers, Texts{kOutsideRecord});
}

TEST_F(Forwarding, UniqueNamesAndTypesAddNoSeries) {
  Ask("first.example", "TYPE40000");
  const auto lines = std::ranges::count(MetricsPage(), '\n');
  for (int i = 0; i < 200; ++i)
    Ask(fmt::format("n{}.example", i), fmt::format("TYPE{}", 65535 - i));
  EXPECT_EQ(std::ranges::count(MetricsPage(), '\n'), lines);
  EXPECT_EQ(Counted("istio_dns_requests_total"), "201");
}

}  // namespace
}  // namespace culvert::dns::testing
