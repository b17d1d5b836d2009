// What a pod in ns1 hears about the names of the mesh, over both protocols.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "dns/message.h"
#include "dns/names.h"
#include "tests/dns/harness.h"
#include "tests/dns/records.h"

namespace culvert::dns::testing {
namespace {

class MeshNames : public DnsTest, public ::testing::WithParamInterface<Transport> {
 protected:
  MeshNames() {
    transport_ = GetParam();
    store_.Upsert(Kube("x", "ns1", {"10.0.0.1"}));
    store_.Upsert(Kube("y", "ns2", {"10.0.0.2"}));
    store_.Upsert(headless_);
  }

  // Returns the answer's data, which must have come from the mesh.
  Texts Local(const std::string& name, const std::string& type = "A") {
    const Parsed reply = Ask(name, type);
    EXPECT_EQ(reply.rcode + " " + reply.flags, "NOERROR qr aa rd ra") << name;
    return reply.Data();
  }

  bool Forwarded(const std::string& name, const std::string& type = "A") {
    const std::size_t before = resolver_.heard.size();
    return Ask(name, type).rcode == "NXDOMAIN" && resolver_.heard.size() == before + 1;
  }

  mesh::Service headless_ = Kube("db", "ns1", {});
};

INSTANTIATE_TEST_SUITE_P(, MeshNames, ::testing::Values(Transport::kUdp, Transport::kTcp),
                         [](const auto& run) {
                           return run.param == Transport::kUdp ? "Udp" : "Tcp";
                         });

TEST_P(MeshNames, AServicesAddressIsOwnedByItsFullName) {
  for (const std::string name :
       {"x.", "x.ns1.", "x.ns1.svc.", "x.ns1.svc.cluster.local.", "x.ns1.ns1.svc.cluster.local.",
        "x.ns1.svc.ns1.svc.cluster.local."}) {
    const std::string full = "x.ns1.svc.cluster.local.";
    Texts expected = {full + " 30 IN A 10.0.0.1"};
    if (name != full) expected.push_back(fmt::format("{} 30 IN CNAME {}", name, full));
    std::ranges::sort(expected);
    const Parsed reply = Ask(name);
    EXPECT_EQ(reply.answers, expected);
    EXPECT_EQ(reply.flags, "qr aa rd ra");
    EXPECT_EQ(reply.id, kQueryId);
    EXPECT_EQ(reply.authorities, Texts{});
  }
  EXPECT_TRUE(resolver_.heard.empty());
}

TEST_P(MeshNames, AServiceElsewhereNeedsItsNamespace) {
  for (const char* name : {"y.ns2", "y.ns2.svc", "y.ns2.svc.cluster.local"}) {
    EXPECT_EQ(Local(name), Texts{"10.0.0.2"});
  }
  EXPECT_TRUE(Forwarded("y"));
}

TEST_P(MeshNames, CaseIsIgnoredAndTheQuestionEchoed) {
  const Parsed reply = Ask("X.nS1");
  EXPECT_EQ(reply.question, "X.nS1. IN A");
  EXPECT_EQ(reply.Data(), Texts{"10.0.0.1"});
}

TEST_P(MeshNames, AServiceEntryIsFoundWithOrWithoutASearchDomain) {
  store_.Upsert(Host("www.example.com", "ns2", {"240.240.0.1"}));
  EXPECT_EQ(Local("www.example.com"), Texts{"240.240.0.1"});
  EXPECT_EQ(Ask("www.example.com.ns1.svc.cluster.local").answers,
            (Texts{"www.example.com. 30 IN A 240.240.0.1",
                   "www.example.com.ns1.svc.cluster.local. 30 IN CNAME www.example.com."}));
}

TEST_P(MeshNames, AServiceUnderAnotherDomainNeedsItsFullNameAndIsShuffled) {
  const Texts vips = {"10.0.1.1", "10.0.1.2", "10.0.1.3", "10.0.1.4"};
  store_.Upsert(Kube("far", "ns2", vips, "cluster.remote"));
  EXPECT_EQ(Local("far.ns2.svc.cluster.remote"), vips);
  EXPECT_TRUE(Forwarded("far.ns2"));
  std::set<Message> orders;
  for (int i = 0; i < 20; ++i)
    orders.insert(Exchange(QueryFor("far.ns2.svc.cluster.remote"), transport_));
  EXPECT_GT(orders.size(), 1);
}

TEST_P(MeshNames, OnlyTheAskedFamilyIsGiven) {
  store_.Upsert(Kube("dual", "ns1", {"10.0.0.3", "fd00::3"}));
  EXPECT_EQ(Local("dual"), Texts{"10.0.0.3"});
  EXPECT_EQ(Local("dual", "AAAA"), Texts{"fd00::3"});
}

TEST_P(MeshNames, AMissingFamilyIsAnEmptyAnswerThatCanBeCached) {
  store_.Upsert(Kube("six", "ns1", {"fd00::6"}));
  EXPECT_EQ(Local("six"), Texts{});
  EXPECT_EQ(Local("x", "AAAA"), Texts{});
  EXPECT_EQ(Ask("x.ns1.ns1.svc.cluster.local", "AAAA").answers, Texts{});
  EXPECT_EQ(Ask("x", "AAAA").authorities,
            Texts{"x. 30 IN SOA x. nobody.invalid. 1 3600 1200 604800 30"});
}

TEST_P(MeshNames, WithIpv6OffNoAaaaRecordIsGiven) {
  options_.ipv6 = false;
  store_.Upsert(Kube("dual", "ns1", {"10.0.0.3", "fd00::3"}));
  EXPECT_EQ(Local("dual", "AAAA"), Texts{});
}

TEST_P(MeshNames, TheLongestWildcardWinsAtAnyDepth) {
  store_.Upsert(Host("*.w", "ns1", {"10.0.2.1"}));
  store_.Upsert(Host("*.b.w", "ns1", {"10.0.2.2"}));
  store_.Upsert(Host("*", "ns1", {"10.0.2.3"}));
  EXPECT_EQ(Local("a.b.w"), Texts{"10.0.2.2"});
  EXPECT_EQ(Local("foo.w"), Texts{"10.0.2.1"});
  EXPECT_EQ(Local("foo.bar.w"), Texts{"10.0.2.1"});
  EXPECT_TRUE(Forwarded("w"));
}

TEST_P(MeshNames, AWildcardBehindASearchDomainLeadsToTheNameWithoutIt) {
  store_.Upsert(Host("*.w", "ns1", {"10.0.2.1"}));
  EXPECT_EQ(Ask("foo.w.ns1.svc.cluster.local").answers,
            (Texts{"foo.w. 30 IN A 10.0.2.1", "foo.w.ns1.svc.cluster.local. 30 IN CNAME foo.w."}));
}

TEST_P(MeshNames, OnlyAddressesOnTheClientsNetworkAreGiven) {
  mesh::Service service = Kube("split", "ns1", {});
  service.vips = {{"other", Ip("10.0.3.1")}};
  store_.Upsert(service);
  EXPECT_EQ(Local("split"), Texts{});
  service.vips.push_back({.ip = Ip("10.0.3.2")});
  store_.Upsert(service);
  EXPECT_EQ(Local("split"), Texts{"10.0.3.2"});
}

TEST_P(MeshNames, AHeadlessServiceGivesEachPodsAddress) {
  store_.Upsert(Member(headless_, "db-0", {"10.1.0.10", "fd01::10"}));
  store_.Upsert(Member(headless_, "db-1", {"10.1.0.11", "fd01::11"}));
  EXPECT_EQ(Local("db"), (Texts{"10.1.0.10", "10.1.0.11"}));
  EXPECT_EQ(Local("db", "AAAA"), (Texts{"fd01::10", "fd01::11"}));
}

TEST_P(MeshNames, AnIpv6OnlyHeadlessServiceHidesItsPodsIpv4) {
  headless_.ip_families = mesh::IpFamilies::kV6Only;
  store_.Upsert(headless_);
  store_.Upsert(Member(headless_, "db-0", {"10.1.0.10", "fd01::10"}));
  EXPECT_EQ(Local("db"), Texts{});
  EXPECT_EQ(Local("db", "AAAA"), Texts{"fd01::10"});
}

TEST_P(MeshNames, AHeadlessServiceLeavesOutOtherNetworksAndUnlessAllowedTheUnhealthy) {
  mesh::Workload remote = Member(headless_, "db-0", {"10.1.0.10"});
  remote.network = "other";
  mesh::Workload sick = Member(headless_, "db-1", {"10.1.0.11"});
  sick.healthy = false;
  store_.Upsert(remote);
  store_.Upsert(sick);
  EXPECT_EQ(Local("db"), Texts{});
  headless_.load_balancing.allow_unhealthy = true;
  store_.Upsert(headless_);
  EXPECT_EQ(Local("db"), Texts{"10.1.0.11"});
}

TEST_P(MeshNames, AHeadlessServiceIsKnownEvenIfTheClusterDomainIsWrong) {
  const mesh::Service service = Kube("db", "ns1", {}, "corp.example");
  store_.Upsert(service);
  store_.Upsert(Member(service, "db-0", {"10.1.0.10"}));
  EXPECT_EQ(Local("db.ns1.svc.corp.example"), Texts{"10.1.0.10"});
}

TEST_P(MeshNames, AWorkloadsHostnameIsForwarded) {
  mesh::Workload pod = Member(headless_, "db-5f7c", {"10.1.0.10"});
  pod.hostname = "alias.db.ns1.svc.cluster.local";
  store_.Upsert(pod);
  EXPECT_TRUE(Forwarded("alias.db.ns1.svc.cluster.local"));
  EXPECT_TRUE(Forwarded("alias.db"));
}

TEST_P(MeshNames, APodOfAHeadlessServiceIsFoundByNameInTheClientsClusterFirst) {
  for (const auto& [name, ip] : {std::pair("db-0", "10.2.0.10"), std::pair("db-1", "10.2.0.11")}) {
    mesh::Workload abroad = Member(headless_, name, {ip});
    abroad.cluster_id = "west";
    store_.Upsert(abroad);
  }
  store_.Upsert(Member(headless_, "db-0", {"10.1.0.10"}));
  store_.Upsert(Member(Kube("x", "ns1", {}), "x-0", {"10.1.0.20"}));
  EXPECT_EQ(Local("db-0.db.ns1.svc.cluster.local"), Texts{"10.1.0.10"});
  EXPECT_EQ(Local("db-1.db"), Texts{"10.2.0.11"});
  EXPECT_TRUE(Forwarded("db-2.db"));
  EXPECT_TRUE(Forwarded("x-0.x"));
}

TEST_P(MeshNames, AnOutsideHostWithoutAnAddressIsForwarded) {
  mesh::Service outside = Host("api.example.com", "ns1", {});
  store_.Upsert(outside);
  EXPECT_TRUE(Forwarded("api.example.com"));
  store_.Upsert(Member(outside, "vm", {"10.1.0.10"}));
  EXPECT_TRUE(Forwarded("api.example.com"));
  if (const auto range = Cidr::Parse("10.9.0.0/16")) outside.cidr_vips = {{{}, *range}};
  store_.Upsert(outside);
  EXPECT_TRUE(Forwarded("api.example.com"));
  EXPECT_TRUE(Forwarded("1.0.9.10.in-addr.arpa", "PTR"));
}

TEST_P(MeshNames, APrivateServiceIsSeenOnlyFromItsNamespace) {
  for (mesh::Service service :
       {Host("mine.example", "ns1", {"10.0.4.1"}), Host("theirs.example", "ns2", {"10.0.4.2"})}) {
    service.visibility = mesh::Visibility::kNamespace;
    store_.Upsert(service);
  }
  EXPECT_EQ(Local("mine.example"), Texts{"10.0.4.1"});
  EXPECT_TRUE(Forwarded("theirs.example"));
  EXPECT_TRUE(Forwarded("2.4.0.10.in-addr.arpa", "PTR"));
}

TEST_P(MeshNames, ASharedHostnameGoesToOwnThenCanonicalThenPreferredThenFirst) {
  options_.preferred_namespace = "preferred";
  store_.Upsert(Host("shared.example", "first", {"10.0.5.1"}));
  store_.Upsert(Host("shared.example", "another", {"10.0.5.2"}));
  EXPECT_EQ(Local("shared.example"), Texts{"10.0.5.1"});
  store_.Upsert(Host("shared.example", "preferred", {"10.0.5.3"}));
  EXPECT_EQ(Local("shared.example"), Texts{"10.0.5.3"});
  mesh::Service canonical = Host("shared.example", "canonical", {"10.0.5.4"});
  canonical.canonical = true;
  store_.Upsert(canonical);
  EXPECT_EQ(Local("shared.example"), Texts{"10.0.5.4"});
  store_.Upsert(Host("shared.example", "ns1", {"10.0.5.5"}));
  EXPECT_EQ(Local("shared.example"), Texts{"10.0.5.5"});
  store_.RemoveService("canonical/shared.example");
  EXPECT_EQ(Local("shared.example"), Texts{"10.0.5.5"});
}

TEST_P(MeshNames, ForOtherTypesOnlyNxdomainBecomesAnEmptyAnswer) {
  store_.Upsert(Host("api.example", "ns2", {"240.240.0.1"}));
  for (const char* type : {"HTTPS", "MX", "TXT", "PTR"}) {
    EXPECT_EQ(Local("api.example", type), Texts{});
  }
  EXPECT_EQ(Ask("api.example", "HTTPS").authorities.size(), 1);
  resolver_.AnswerWith({"api.example. 0 IN MX 1 mail.example."});
  EXPECT_EQ(Ask("api.example", "MX").Data(), Texts{"mail.example."});
  resolver_.AnswerWith({}, Rcode::kRefused);
  EXPECT_EQ(Ask("api.example", "HTTPS").rcode, "REFUSED");
}

TEST_P(MeshNames, AConfiguredNamesCaseAndFinalDotAreIgnored) {
  store_.Upsert(Host("Mixed.Example.", "ns2", {"240.240.0.1"}));
  store_.Upsert(Host("*.Wild.Example", "ns2", {"240.240.0.2"}));
  EXPECT_EQ(Local("mixed.example"), Texts{"240.240.0.1"});
  EXPECT_EQ(Local("a.wild.example"), Texts{"240.240.0.2"});
}

TEST_P(MeshNames, OtherTypesAndClassesAreForwarded) {
  EXPECT_TRUE(Forwarded("x.ns1.ns1.svc.cluster.local", "TXT"));
  EXPECT_TRUE(Forwarded("_http._tcp.x.ns1.svc.cluster.local", "SRV"));
  Message chaos = QueryFor("x");
  chaos.back() = 3;
  EXPECT_EQ(Parse(Exchange(chaos, transport_)).rcode, "NXDOMAIN");
}

TEST_P(MeshNames, ADotInsideALabelIsNoSeparator) {
  store_.Upsert(Host("*.w", "ns1", {"10.0.2.1"}));
  EXPECT_TRUE(Forwarded("x\\.ns1"));
  EXPECT_TRUE(Forwarded("foo\\.w"));
  EXPECT_TRUE(Forwarded("."));
}

TEST_P(MeshNames, AServicesAddressPointsBackToIt) {
  store_.Upsert(Kube("six", "ns1", {"fd00::6"}));
  store_.Upsert(Host("*.w", "ns1", {"10.0.2.1"}));
  EXPECT_EQ(Local("2.0.0.10.in-addr.arpa", "PTR"), Texts{"y.ns2.svc.cluster.local."});
  EXPECT_EQ(
      Local("6.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa", "PTR"),
      Texts{"six.ns1.svc.cluster.local."});
  for (const std::string labels : {"1.2.0.10", "9.9.9.10", "0.0.10", "x.2.0.0.10"}) {
    EXPECT_TRUE(Forwarded(labels + ".in-addr.arpa", "PTR")) << labels;
  }
}

TEST_P(MeshNames, DedicatedModeStripsTheMachinesOwnSearchDomains) {
  options_.dedicated = true;
  WriteResolvConf("nameserver 127.0.0.1\nsearch Corp.Example.\n");
  EXPECT_EQ(Local("y.ns2.corp.example"), Texts{"10.0.0.2"});
  EXPECT_TRUE(Forwarded("y.ns2.ns1.svc.cluster.local"));
}

TEST_P(MeshNames, ALargeAnswerFillsWhatTheClientCanTake) {
  Texts vips;
  for (int i = 0; i < 5000; ++i) vips.push_back(fmt::format("10.8.{}.{}", i / 256, i % 256));
  store_.Upsert(Host("huge.com", "ns1", vips));
  vips.resize(256);
  store_.Upsert(Host("large.com", "ns1", vips));
  const bool udp = transport_ == Transport::kUdp;
  const Parsed with_edns = Parse(Exchange(QueryFor("large.com", "A", 1232), transport_));
  EXPECT_EQ(with_edns.answers.size(), udp ? 74 : 256);
  EXPECT_EQ(with_edns.flags.contains("tc"), udp);
  EXPECT_EQ(with_edns.edns_bytes, 1232);
  EXPECT_EQ(Ask("large.com").answers.size(), udp ? 30 : 256);
  const Parsed huge = Ask("huge.com");
  EXPECT_EQ(huge.answers.size(), udp ? 30 : 4031);
  EXPECT_EQ(huge.flags, "qr aa tc rd ra");
}

TEST(Replies, TheLongestNamesAndThousandsOfAddressesStayWellFormed) {
  const auto long_name = [](char letter) {
    return fmt::format("{0}.{0}.{0}.{1}", std::string(63, letter), std::string(61, letter));
  };
  const Query query = ParseQuery(QueryFor(long_name('q'), "AAAA", 4096)).value();
  const Answer answer{.addresses = std::vector(5000, Ip("fd00::1")), .target = long_name('t')};
  for (const std::size_t limit : {kPlainUdpBytes, kMaxMessageBytes}) {
    const Message reply = MakeReply(query, answer, limit);
    EXPECT_LE(reply.size(), limit);
    EXPECT_EQ(Parse(reply).flags, "qr tc rd ra");
    EXPECT_EQ(Parse(reply).id, kQueryId);
  }
}

TEST_P(MeshNames, OneQueryIsCountedOnce) {
  Local("x");
  const std::string sample = fmt::format(
      "\nistio_dns_requests_total{{request_query_type=\"a\",request_protocol=\"{}\","
      "source_canonical_service=\"shop\",source_canonical_revision=\"unknown\"}} 1\n",
      transport_ == Transport::kUdp ? "udp" : "tcp");
  EXPECT_TRUE(MetricsPage().contains(sample)) << MetricsPage();
}

Texts CandidateNames(std::string_view name, const Texts& search_domains = {}) {
  return Candidates(name, "ns", "d", search_domains);
}

TEST(Names, ExpansionsDependOnTheNumberOfLabels) {
  EXPECT_EQ(CandidateNames("a"), (Texts{"a", "a.ns.svc.d"}));
  EXPECT_EQ(CandidateNames("a.b"), (Texts{"a.b", "a.b.ns.svc.d", "a.b.svc.d"}));
  EXPECT_EQ(CandidateNames("a.b.c"), (Texts{"a.b.c", "a.b.c.svc.d"}));
  EXPECT_EQ(CandidateNames("a.b.svc"), (Texts{"a.b.svc", "a.b.svc.d", "a.b.svc.svc.d"}));
  EXPECT_EQ(CandidateNames("a.b.c.svc"), (Texts{"a.b.c.svc", "a.b.c.svc.d"}));
  EXPECT_EQ(CandidateNames("a.b.c.e"), Texts{"a.b.c.e"});
  EXPECT_EQ(CandidateNames("a.b.c.e.svc"), Texts{"a.b.c.e.svc"});
}

TEST(Names, SearchDomainsAreStrippedInOrder) {
  const Texts search = ClusterSearchDomains("ns", "d");
  EXPECT_EQ(search, (Texts{"ns.svc.d", "svc.d", "d"}));
  EXPECT_EQ(CandidateNames("a.ns.svc.d", search),
            (Texts{"a.ns.svc.d", "a", "a.ns", "a.ns.ns.svc.d", "a.ns.svc", "a.ns.svc.svc.d"}));
}

TEST(Names, OnlyAProperSuffixOfWholeLabelsIsStripped) {
  EXPECT_EQ(StripDomain("a.b.c", "b.c"), "a");
  EXPECT_EQ(StripDomain("b.c", "b.c"), std::nullopt);
  EXPECT_EQ(StripDomain("aab.c", "b.c"), std::nullopt);
  EXPECT_EQ(StripDomain("a.b.c", "e"), std::nullopt);
}

TEST(Names, WildcardsComeLongestFirst) {
  EXPECT_EQ(WithWildcards("a.b.c"), (Texts{"a.b.c", "*.b.c", "*.c"}));
  EXPECT_EQ(WithWildcards("a"), Texts{"a"});
}

}  // namespace
}  // namespace culvert::dns::testing
