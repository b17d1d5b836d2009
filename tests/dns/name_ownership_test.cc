// No record hides a name of the cluster from a pod in ns1, whoever wrote it.

#include <fmt/format.h>

#include <map>

#include "dns/collision_check.h"
#include "dns/message.h"
#include "dns/names.h"
#include "dns/request.h"
#include "tests/dns/harness.h"
#include "tests/dns/records.h"

namespace culvert::dns::testing {
namespace {

constexpr const char* kEntryIp = "240.240.0.1";

class NameOwnership : public DnsTest {
 protected:
  NameOwnership() {
    store_.Upsert(Kube("web", "dev", {"10.0.0.1"}));
    store_.Upsert(Kube("own", "ns1", {"10.0.0.2"}));
    store_.Upsert(db_);
    store_.Upsert(Member(db_, "db-0", {"10.1.0.10"}));
    resolver_.on_query = [this](const FakeResolver::Heard& asked) {
      const std::string name = ParseQuery(asked.query).value().name;
      const auto known = zone_.find(name);
      asked.reply(known == zone_.end()
                      ? ResponseTo(asked.query, {}, Rcode::kNxDomain)
                      : ResponseTo(asked.query, {fmt::format("{}. 0 IN {}", name, known->second)}));
    };
  }

  // Searches as a stub resolver does with the kubelet's search list.
  Texts Search(const std::string& name, bool bare_name_first = false) {
    Texts names;
    for (const std::string& domain : ClusterSearchDomains("ns1", "cluster.local")) {
      names.push_back(fmt::format("{}.{}", name, domain));
    }
    names.insert(bare_name_first ? names.begin() : names.end(), name);
    for (const std::string& next : names) {
      if (const Parsed reply = Ask(next); reply.rcode == "NOERROR") return reply.Data();
    }
    return {};
  }

  // Returns every host that an entry could use to catch a step of the search for `name`.
  static Texts HostsMatching(const std::string& name) {
    Texts hosts = WithWildcards(name);
    for (const std::string& domain : ClusterSearchDomains("ns1", "cluster.local")) {
      for (const std::string& host : WithWildcards(fmt::format("{}.{}", name, domain))) {
        hosts.push_back(host);
      }
    }
    return hosts;
  }

  void ExpectNoEntryTakes(const Texts& names, const std::string& ip) {
    for (const std::string& name : names) {
      for (const std::string& host : HostsMatching(name)) {
        for (const std::string ns : {"other", "ns1"}) {
          const bool of_pod = ParentOf(host) == db_.hostname && !host.starts_with('*');
          const bool full_name = of_pod || FormOf(host, "cluster.local") == ClusterForm::kService;
          if (ns == "ns1" && full_name) continue;
          mesh::Service entry = Host(host, ns, {kEntryIp});
          entry.canonical = true;
          store_.Upsert(entry);
          EXPECT_EQ(Search(name), Texts{ip}) << name << " with " << ns << '/' << host;
          EXPECT_EQ(Search(name, true), Texts{ip}) << name << " with " << ns << '/' << host;
          store_.RemoveService(fmt::format("{}/{}", ns, host));
        }
      }
    }
  }

  mesh::Service db_ = Kube("db", "dev", {});
  // Only the cluster's DNS knows these records.
  std::map<std::string, std::string> zone_ = {{"ext.dev.svc.cluster.local", "A 192.0.2.1"},
                                              {"near.ns1.svc.cluster.local", "A 192.0.2.2"},
                                              {"alias.db.dev.svc.cluster.local", "A 10.1.0.11"},
                                              {"a.unseen.dev.svc.cluster.local", "A 10.1.0.12"},
                                              {"10-1-0-13.dev.pod.cluster.local", "A 10.1.0.13"}};
};

TEST_F(NameOwnership, NoEntryTakesAServicesName) {
  ExpectNoEntryTakes({"web.dev", "web.dev.svc", "web.dev.svc.cluster.local"}, "10.0.0.1");
  ExpectNoEntryTakes({"own", "own.ns1"}, "10.0.0.2");
}

TEST_F(NameOwnership, NoEntryTakesAPodsName) {
  ExpectNoEntryTakes({"db.dev", "db-0.db.dev", "db-0.db.dev.svc.cluster.local"}, "10.1.0.10");
  ExpectNoEntryTakes({"alias.db.dev", "alias.db.dev.svc"}, "10.1.0.11");
}

TEST_F(NameOwnership, NoEntryTakesANameThatOnlyTheResolverKnows) {
  ExpectNoEntryTakes({"ext.dev", "ext.dev.svc", "ext.dev.svc.cluster.local"}, "192.0.2.1");
  ExpectNoEntryTakes({"near"}, "192.0.2.2");
  ExpectNoEntryTakes({"a.unseen.dev"}, "10.1.0.12");
  ExpectNoEntryTakes({"10-1-0-13.dev.pod", "10-1-0-13.dev.pod.cluster.local"}, "10.1.0.13");
}

TEST_F(NameOwnership, ANamespaceMayOverrideAFullNameForItself) {
  store_.Upsert(Host("web.dev.svc.cluster.local", "ns1", {kEntryIp}));
  store_.Upsert(Host("ext.dev.svc.cluster.local", "ns1", {kEntryIp}));
  store_.Upsert(Host("db-0.db.dev.svc.cluster.local", "ns1", {kEntryIp}));
  for (const char* name : {"web.dev", "web.dev.svc.cluster.local", "ext.dev", "db-0.db.dev"}) {
    EXPECT_EQ(Search(name), Texts{kEntryIp}) << name;
  }
}

TEST_F(NameOwnership, AnEntryThatCollidesWithNothingIsAnswered) {
  for (const char* host : {"*.dev", "old.legacy.svc.cluster.local", "*.vm.svc.cluster.local",
                           "*.local", "db.cluster.local"}) {
    store_.Upsert(Host(host, "other", {kEntryIp}));
  }
  for (const char* name : {"go.dev", "old.legacy", "old.legacy.svc.cluster.local", "a.vm",
                           "printer.local", "db.cluster.local"}) {
    EXPECT_EQ(Search(name), Texts{kEntryIp}) << name;
  }
}

TEST_F(NameOwnership, ASearchDomainGivesAnotherNamespaceNoOutsideName) {
  zone_["www.example"] = "A 192.0.2.9";
  for (const char* host : {"*.local", "*.svc.cluster.local", "*.ns1.svc.cluster.local",
                           "api.example.ns1.svc.cluster.local"}) {
    store_.Upsert(Host(host, "other", {kEntryIp}));
  }
  store_.Upsert(Host("api.example", "ns1", {"240.240.0.2"}));
  EXPECT_EQ(Search("www.example"), Texts{"192.0.2.9"});
  EXPECT_EQ(Search("api.example"), Texts{"240.240.0.2"});
}

TEST_F(NameOwnership, APodThatIsNotReadyKeepsItsName) {
  mesh::Workload starting = Member(db_, "db-1", {"10.1.0.21"});
  starting.uid = "Kubernetes//Pod/dev/db-1";
  starting.healthy = false;
  mesh::Workload abroad = Member(db_, "db-1", {"10.2.0.21"});
  abroad.cluster_id = "west";
  store_.Upsert(starting);
  store_.Upsert(abroad);
  store_.Upsert(Host("*.dev", "other", {kEntryIp}));
  EXPECT_EQ(Search("db-1.db.dev"), Texts{});
}

TEST_F(NameOwnership, AServiceElsewhereDoesNotTakeALocalPodsShortName) {
  const mesh::Service local = Kube("dev", "ns1", {});
  store_.Upsert(local);
  EXPECT_EQ(Search("web.dev"), Texts{"10.0.0.1"});
  zone_["web.dev.ns1.svc.cluster.local"] = "A 10.1.0.30";
  EXPECT_EQ(Search("web.dev"), Texts{"10.1.0.30"});
  store_.Upsert(Member(local, "web", {"10.1.0.31"}));
  EXPECT_EQ(Search("web.dev", true), Texts{"10.1.0.31"});
}

TEST_F(NameOwnership, ACollisionCheckAndTheForwardAfterItShareOneConntrackLookup) {
  store_.Upsert(Host("*.dev", "other", {kEntryIp}));
  zone_["ext.dev.svc.cluster.local"] = "A 10.1.0.40";
  Start();
  Context context{loop_, options_, SystemFiles(options_),
                  telemetry::CounterTable::Shard(metrics_.table()), store_.Publish()};
  Origin origin{loop_, pod_, {loop_, kKiB}};
  int lookups = 0;
  const auto find_resolver = [&] {
    ++lookups;
    return std::optional(resolver_.address());
  };
  std::optional<Message> reply;
  Request request(context, origin, QueryFor("ext.dev.svc.cluster.local"),
                  {Transport::kUdp, loop_.now(), find_resolver},
                  [&](Message message) { reply = std::move(message); });
  RunUntil([&] { return reply.has_value(); });
  EXPECT_EQ(Parse(reply.value()).Data(), Texts{"10.1.0.40"});
  EXPECT_GT(resolver_.heard.size(), 1);  // The check came before the forward.
  EXPECT_EQ(lookups, 1);
}

TEST_F(NameOwnership, WithoutTheResolverOnlyEntriesOutsideTheClusterDomainAreAnswered) {
  store_.Upsert(Host("*.dev", "other", {kEntryIp}));
  store_.Upsert(Host("old.legacy.svc.cluster.local", "other", {kEntryIp}));
  resolver_.AnswerWith({}, Rcode::kServFail);
  EXPECT_EQ(Ask("go.dev.ns1.svc.cluster.local").Data(), Texts{kEntryIp});
  EXPECT_EQ(Ask("ext.dev.svc.cluster.local").rcode, "SERVFAIL");
  EXPECT_EQ(Ask("old.legacy.svc.cluster.local").rcode, "SERVFAIL");

  resolver_.on_query = nullptr;
  Peer peer = Dial(Transport::kUdp);
  peer.Send(QueryFor("go.dev"));
  Advance(kCollisionCheckTimeout);
  EXPECT_EQ(Parse(Await(peer)).Data(), Texts{kEntryIp});
}

TEST_F(NameOwnership, AResolverThatWalksTheSearchListDoesNotHideAnEntry) {
  store_.Upsert(Host("api.example", "other", {kEntryIp}));
  zone_["api.example.ns1.svc.cluster.local"] = "CNAME api.example.";
  EXPECT_EQ(Search("api.example"), Texts{kEntryIp});
}

TEST_F(NameOwnership, TheClusterDomainIsTheKubeletsUnlessItIsSet) {
  WriteResolvConf("search istio-system.svc.corp.example svc.corp.example corp.example\n");
  store_.Upsert(Kube("web", "dev", {"10.0.0.9"}, "corp.example"));
  store_.Upsert(Host("*.corp.example", "other", {kEntryIp}));
  EXPECT_EQ(Ask("web.dev.ns1.svc.corp.example").Data(), Texts{"10.0.0.9"});
}

TEST_F(NameOwnership, NoEntryRenamesAnAddressOfTheCluster) {
  zone_["1.0.0.10.in-addr.arpa"] = "PTR web.dev.svc.cluster.local.";
  store_.Upsert(Kube("lookalike", "ns1", {"10.0.0.1", "10.1.0.10"}));
  EXPECT_EQ(Ask("1.0.0.10.in-addr.arpa", "PTR").Data(), Texts{"web.dev.svc.cluster.local."});
  EXPECT_EQ(Ask("10.0.1.10.in-addr.arpa", "PTR").rcode, "NXDOMAIN");
}

TEST_F(NameOwnership, ALookupForAPodFollowsTheSameRules) {
  store_.Upsert(Host("*.dev", "other", {kEntryIp}));
  Start();
  for (const auto& [name, ip] :
       {std::pair("web.dev", "10.0.0.1"), std::pair("ext.dev.svc.cluster.local", "192.0.2.1"),
        std::pair("go.dev", kEntryIp)}) {
    Found found;
    const auto lookup = server_->Resolve(name, Family::kV4, Into(found));
    EXPECT_EQ(Await(found), Texts{ip});
  }
}

}  // namespace
}  // namespace culvert::dns::testing
