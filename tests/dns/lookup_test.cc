// Lookups for the data path: on a pod's behalf, and the proxy's own.

#include "dns/system_files.h"
#include "tests/dns/harness.h"

namespace culvert::dns::testing {
namespace {

using std::chrono_literals::operator""s;

class Lookups : public DnsTest {
 protected:
  Texts ForPod(std::string_view name, Family family = Family::kV4) {
    Start();
    Found found;
    const auto lookup = server_->Resolve(name, family, Into(found));
    EXPECT_FALSE(found) << "the callback ran inside the call";
    return Await(found);
  }

  Texts ForProxy(std::string_view hostname) {
    Start();
    Found found;
    const auto lookup = service_->Resolve(hostname, Into(found));
    EXPECT_FALSE(found) << "the callback ran inside the call";
    return Await(found);
  }

  [[nodiscard]] Texts Questions() const {
    Texts questions;
    for (const auto& asked : resolver_.heard) questions.push_back(Parse(asked.query).question);
    return questions;
  }

  Texts both_families_ = {"db.example. 60 IN A 192.0.2.1", "db.example. 60 IN AAAA 2001:db8::1"};
};

TEST_F(Lookups, APodsLookupSeesTheMeshAndThenTheResolver) {
  store_.Upsert(mesh::Service{
      .ns = "ns1", .hostname = "x.ns1.svc.cluster.local", .vips = {{.ip = Ip("10.0.0.1")}}});
  resolver_.AnswerWith(both_families_);
  EXPECT_EQ(ForPod("x"), Texts{"10.0.0.1"});
  EXPECT_EQ(ForPod("X.ns1.ns1.svc.cluster.local."), Texts{"10.0.0.1"});
  EXPECT_EQ(ForPod("x", Family::kV6), Texts{"the name has no address"});
  EXPECT_EQ(ForPod("db.example", Family::kV6), Texts{"2001:db8::1"});
}

TEST_F(Lookups, WhatCannotBeANameIsNeverSent) {
  for (const std::string& name : Texts{"", "a..b", std::string(64, 'a'), std::string(300, 'a'),
                                       std::string("a\0b", 3), "a\\"}) {
    EXPECT_EQ(ForPod(name), Texts{"not a valid DNS name"});
    EXPECT_EQ(ForProxy(name), Texts{"the name has no address"});
  }
  EXPECT_EQ(Questions(), Texts{});
}

TEST_F(Lookups, TheProxyAsksForBothFamiliesOnceAndIgnoresTheMesh) {
  store_.Upsert(
      mesh::Service{.ns = "ns1", .hostname = "db.example", .vips = {{.ip = Ip("10.0.0.1")}}});
  resolver_.AnswerWith(both_families_);
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(ForProxy("db.example"), (Texts{"192.0.2.1", "2001:db8::1"}));
  EXPECT_EQ(Questions(), (Texts{"db.example. IN A", "db.example. IN AAAA"}));
}

TEST_F(Lookups, SearchDomainsAreTriedInOrderAndWithIpv6OffOnlyForA) {
  options_.ipv6 = false;
  WriteResolvConf("nameserver 127.0.0.1\nsearch corp example never\noptions edns0\n");
  resolver_.AnswerWith(both_families_);
  EXPECT_EQ(ForProxy("db"), Texts{"192.0.2.1"});
  EXPECT_EQ(Questions(), (Texts{"db.corp. IN A", "db.example. IN A"}));
  EXPECT_EQ(Parse(resolver_.heard[0].query).edns_bytes, 1232);
}

TEST_F(Lookups, OnlyAddressesAtTheEndOfTheCnameChainCount) {
  resolver_.AnswerWith({"db.example. 60 IN CNAME real.example.",
                        "stray.example. 60 IN A 192.0.2.66", "real.example. 60 IN A 192.0.2.1",
                        "+real.example. 60 IN A 192.0.2.67"});
  EXPECT_EQ(ForProxy("db.example"), Texts{"192.0.2.1"});
}

TEST_F(Lookups, LiteralsAndTheHostsFileNeedNoQueryAndTheFileIsReadAgain) {
  EXPECT_EQ(ForProxy("192.0.2.9"), Texts{"192.0.2.9"});
  WriteHosts("192.0.2.7 db\n");
  EXPECT_EQ(ForProxy("DB"), Texts{"192.0.2.7"});
  WriteHosts("192.0.2.8\tdb\n2001:db8::8 other db\n");
  EXPECT_EQ(ForProxy("db"), (Texts{"192.0.2.8", "2001:db8::8"}));
  EXPECT_EQ(Questions(), Texts{});
}

TEST_F(Lookups, AFailureNamesItsCause) {
  EXPECT_EQ(ForProxy("db.example"), Texts{"the name has no address"});
  resolver_.AnswerWith({}, Rcode::kServFail);
  EXPECT_EQ(ForProxy("db.example"), Texts{"the resolver answered with error code 2"});

  WriteResolvConf("nameserver 127.0.0.1\nsearch a b c\n");
  resolver_.on_query = nullptr;
  Found found;
  const auto lookup = service_->Resolve("db", Into(found));
  Advance(10s);
  EXPECT_EQ(Await(found), Texts{"no answer from " + resolver_.address().ToString() + " in time"});
}

TEST_F(Lookups, ABurstSharesOneSearchAndASilentFamilyCostsOneSecond) {
  resolver_.on_query = nullptr;
  Start();
  Found cancelled;
  Found last;
  std::unique_ptr<Lookup> first;
  std::unique_ptr<Lookup> second;
  first = service_->Resolve("db.example", [&](const auto& /*result*/) {
    first.reset();
    second.reset();
  });
  second = service_->Resolve("db.example", Into(cancelled));
  const auto third = service_->Resolve("db.example", Into(last));
  AwaitHeard(2);
  resolver_.heard[0].reply(ResponseTo(resolver_.heard[0].query, both_families_));
  Advance(1s);
  EXPECT_EQ(Await(last), Texts{"192.0.2.1"});
  EXPECT_FALSE(cancelled);
  EXPECT_EQ(resolver_.heard.size(), 2);
}

TEST(ResolvConfText, IsReadWithinTheUsualCaps) {
  const ResolvConf conf = ResolvConf::Parse(
      "; comment\nnameserver nonsense\nnameserver\t192.0.2.1\r\nnameserver ::1\nnameserver\n"
      "nameserver 192.0.2.3\nnameserver 192.0.2.4\ndomain old\nsearch a B. .\n"
      "options rotate ndots:99 timeout:0 attempts:x");
  EXPECT_EQ(conf.servers,
            (std::vector<Nameserver>{{{Ip("192.0.2.1")}}, {{Ip("::1")}}, {{Ip("192.0.2.3")}}}));
  EXPECT_EQ(conf.search_domains, (Texts{"a", "b"}));
  EXPECT_EQ(conf.ndots, 15);
  EXPECT_EQ(conf.timeout, 1s);
  EXPECT_EQ(conf.attempts, 2);
}

TEST(ResolvConfText, OnlyALinkLocalServerKeepsItsInterface) {
  EXPECT_EQ(ResolvConf::Parse("nameserver fe80::53%eth0\nnameserver fd00::53%eth0\n").servers,
            (std::vector<Nameserver>{{{Ip("fe80::53")}, "eth0"}, {{Ip("fd00::53")}}}));
}

TEST(ResolvConfText, NdotsDecidesWhetherTheBareNameComesFirst) {
  const ResolvConf conf = ResolvConf::Parse("search s\noptions ndots:2\n");
  EXPECT_EQ(conf.SearchOrder("a.b"), (Texts{"a.b.s", "a.b"}));
  EXPECT_EQ(conf.SearchOrder("a.b.c"), (Texts{"a.b.c", "a.b.c.s"}));
  EXPECT_EQ(conf.SearchOrder("a."), Texts{"a."});
}

}  // namespace
}  // namespace culvert::dns::testing
