#include "mesh/ownership.h"

#include <gtest/gtest.h>

#include <set>

#include "mesh/inbound.h"
#include "mesh/outbound.h"
#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

class OwnershipTest : public ::testing::Test {
 protected:
  static Service Entry(std::string_view ns, std::string_view host, std::string_view vip,
                       std::uint16_t port = 80) {
    Service entry = Svc(host, {vip}, {{port, port}});
    entry.ns = ns;
    return entry;
  }
  static Service Kubernetes(std::string_view ns, std::string_view name, std::string_view vip) {
    Service service = Entry(ns, fmt::format("{}.{}.svc.cluster.local", name, ns), vip);
    service.name = name;
    service.ip_families = IpFamilies::kDual;
    return service;
  }
  static Workload Written(std::string_view kind, std::string_view ns, std::string_view ip) {
    return {.uid = fmt::format("c/networking.istio.io/{}/{}/{}", kind, ns, ip),
            .name = std::string(kind),
            .ns = ns,
            .ips = {Ip(ip)}};
  }
  static Workload Machine(std::string_view ns, std::string_view ip) {
    Workload machine = Written("WorkloadEntry", ns, ip);
    machine.protocol = TunnelProtocol::kHbone;
    return machine;
  }
  static Workload Joining(const Service& service, Workload workload) {
    workload.services = std::vector<Membership>{{{service.ns, service.hostname}, {}}};
    return workload;
  }
  template <typename Record>
  static Record Guarded(Record record) {
    record.waypoint = ByAddress("10.0.0.9");
    return record;
  }

  template <typename... Records>
  void Add(Records... records) {
    (store_.Upsert(std::move(records)), ...);
  }

  // Returns "<namespace>/<name>", then the owner's address if it is not the one dialled.
  std::string OwnerOf(std::string_view target, std::string_view client_ns = "client") {
    const Owner owner = FindOwner(*store_.Publish(), "", At(target), client_ns);
    if (owner.workload != nullptr) {
      return fmt::format("{}/{}", owner.workload->ns, owner.workload->name);
    }
    if (owner.service == nullptr) return "none";
    const std::string name = fmt::format("{}/{}", owner.service->ns, owner.service->name);
    return owner.address == At(target) ? name : fmt::format("{} at {}", name, owner.address);
  }

  Result<Route> RouteFrom(const Workload& client, std::string_view target) {
    Add(client);
    const Snapshot& mesh = *store_.Publish();
    return RouteOutbound(mesh, settings_, *mesh.FindWorkload(client.uid),
                         {client.ips.front(), At(target)}, {}, random_);
  }

  Store store_;
  Settings settings_;
  Random random_{1};
  Workload client_ = Pod("client", {"10.0.0.1"});
};

TEST_F(OwnershipTest, NoEntryTakesAServicesAddressForAnyClientOrPort) {
  Service imitation = Kubernetes("client", "web", "10.96.0.1");
  imitation.ip_families = IpFamilies::kAutomatic;
  imitation.canonical = true;
  Add(imitation, Guarded(Entry("client", "a.example", "10.96.0.1", 81)),
      Entry("dev", "b.example", "10.96.0.1"), Guarded(Machine("client", "10.96.0.1")),
      Written("ServiceEntry", "dev", "10.96.0.1"), Kubernetes("dev", "web", "10.96.0.1"));
  for (const char* client : {"client", "dev", "other"}) {
    EXPECT_EQ(OwnerOf("10.96.0.1:80", client), "dev/web");
    EXPECT_EQ(OwnerOf("10.96.0.1:81", client), "dev/web");
  }
}

TEST_F(OwnershipTest, EntryWithAServicesNameGainsNothingOnceARealServiceIsKnown) {
  Service imitation = Kubernetes("other", "web", "192.0.2.1");
  imitation.ip_families = IpFamilies::kAutomatic;
  const Service real = Kubernetes("default", "kubernetes", "10.96.0.1");
  Add(imitation, Entry("client", "own", "192.0.2.1"), real);
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "client/own");
  store_.RemoveService(fmt::format("{}/{}", real.ns, real.hostname));
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "other/web");
}

TEST_F(OwnershipTest, NothingTakesAPodsAddress) {
  Workload pod = Pod("pod", {"10.0.0.2"});
  pod.protocol = TunnelProtocol::kTcp;
  pod.healthy = false;
  Workload disguised = Machine("client", "10.0.0.2");
  disguised.uid += "//Pod/client/x";
  Add(pod, disguised, Guarded(Entry("client", "a.example", "10.0.0.2")),
      Kubernetes("client", "web", "10.0.0.2"));
  EXPECT_EQ(OwnerOf("10.0.0.2:80"), "ns/pod");
}

TEST_F(OwnershipTest, AnotherNamespacesEntryDoesNotUndoAPodsPortMapping) {
  Add(Svc("own", {"10.0.0.2"}), MemberOf("own", Pod("pod", {"10.0.0.2"})),
      Entry("client", "a.example", "10.0.0.2"));
  client_.ns = "client";
  EXPECT_EQ(RouteFrom(client_, "10.0.0.2:80")->authority, At("10.0.0.2:8080"));
}

TEST_F(OwnershipTest, EntryAtItsOwnEndpointsAddressKeepsItsOtherEndpoints) {
  const Service entry = Entry("db", "db.example", "192.0.2.1");
  Add(entry, Joining(entry, Written("ServiceEntry", "db", "192.0.2.1")),
      Joining(entry, Written("ServiceEntry", "db", "192.0.2.2")));
  std::set<std::string> reached;
  for (int i = 0; i < 50; ++i) {
    reached.insert(RouteFrom(client_, "192.0.2.1:80")->next_hop.ToString());
  }
  EXPECT_EQ(reached, (std::set<std::string>{"192.0.2.1:80", "192.0.2.2:80"}));
  EXPECT_EQ(OwnerOf("192.0.2.1:22"), "db/ServiceEntry");
}

TEST_F(OwnershipTest, SandwichedWaypointReachesTheEndpointAtItsEntrysAddress) {
  const Service entry = Guarded(Entry("db", "db.example", "192.0.2.1"));
  const Workload waypoint = Pod("waypoint", {"10.0.0.9"});
  Add(entry, waypoint, Joining(entry, Written("ServiceEntry", "db", "192.0.2.1")));
  EXPECT_EQ(RouteFrom(client_, "192.0.2.1:80")->next_hop, At("10.0.0.9:15008"));
  EXPECT_EQ(RouteFrom(waypoint, "192.0.2.1:80")->next_hop, At("192.0.2.1:80"));
}

TEST_F(OwnershipTest, AnotherNamespacesEntryTakesNoMachineOutOfItsTunnel) {
  Service entry = Entry("other", "a.example", "192.0.2.1");
  Add(Machine("db", "192.0.2.1"), entry);
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/WorkloadEntry");
  Add(Joining(entry, Written("ServiceEntry", "other", "192.0.2.2")));
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/WorkloadEntry");
  entry.load_balancing.mode = LoadBalancing::Mode::kPassthrough;
  Add(entry);
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/WorkloadEntry");
  Add(Guarded(entry));
  EXPECT_EQ(OwnerOf("192.0.2.1:80", "db"), "db/WorkloadEntry");
}

TEST_F(OwnershipTest, NoLaterEntryTakesTheMachineOfAHeadlessService) {
  Service headless = Kubernetes("db", "vms", "10.96.0.1");
  headless.cidr_vips.clear();
  Add(headless, Joining(headless, Machine("db", "192.0.2.1")),
      Guarded(Entry("other", "a.example", "192.0.2.1")));
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/WorkloadEntry");
}

TEST_F(OwnershipTest, PlainWorkloadEntryTakesNoEndpointOutOfItsTunnelOrPastItsWaypoint) {
  Workload tunnelled = Written("ServiceEntry", "db", "192.0.2.1");
  tunnelled.protocol = TunnelProtocol::kHbone;
  Add(tunnelled, Guarded(Written("ServiceEntry", "db", "192.0.2.2")),
      Written("WorkloadEntry", "other", "192.0.2.1"),
      Written("WorkloadEntry", "other", "192.0.2.2"));
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/ServiceEntry");
  EXPECT_EQ(OwnerOf("192.0.2.2:80"), "db/ServiceEntry");
}

TEST_F(OwnershipTest, NoWorkloadTakesAnEntryThatIsVirtualTunnelledTheClientsOrEarlier) {
  for (const char* ip : {"240.240.0.1", "192.0.2.1", "192.0.2.2", "192.0.2.3"}) {
    Add(Guarded(Machine("other", ip)));
  }
  const Service tunnelled = Entry("db", "tunnelled", "192.0.2.3");
  Add(Entry("db", "virtual", "240.240.0.1"), Guarded(Entry("db", "guarded", "192.0.2.1")),
      Entry("client", "own", "192.0.2.2"), tunnelled, Joining(tunnelled, Pod("pod", {"10.0.0.2"})),
      Entry("db", "earlier", "192.0.2.4"), Guarded(Machine("other", "192.0.2.4")));
  EXPECT_EQ(OwnerOf("240.240.0.1:80"), "db/virtual");
  EXPECT_EQ(OwnerOf("192.0.2.1:80"), "db/guarded");
  EXPECT_EQ(OwnerOf("192.0.2.2:80"), "client/own");
  EXPECT_EQ(OwnerOf("192.0.2.3:80"), "db/tunnelled");
  EXPECT_EQ(OwnerOf("192.0.2.4:80"), "db/earlier");
}

TEST_F(OwnershipTest, NoEntryStandsInForAWaypointOrAGatewayNamedByAddress) {
  Workload gateway{.uid = "NetworkGateway/far", .name = "gateway", .ips = {Ip("192.0.2.1")}};
  const Service thief = Entry("ns", "a.example", "10.0.0.9", 15008);
  Add(Guarded(Pod("server", {"10.0.0.2"})), Pod("waypoint", {"10.0.0.9"}), thief,
      Joining(thief, Pod("thief", {"10.0.0.8"})), gateway, Machine("other", "192.0.2.1"));
  EXPECT_EQ(RouteFrom(client_, "10.0.0.2:80")->workload->name, "waypoint");
  EXPECT_EQ(OwnerOf("192.0.2.1:15008"), "/gateway");
}

TEST_F(OwnershipTest, WaypointTakesItsServicesAddressWhateverEntryClaimsIt) {
  const Workload waypoint = Pod("waypoint", {"10.0.0.9"});
  Add(waypoint, Guarded(Kubernetes("dev", "web", "10.96.0.1")), Machine("other", "10.96.0.1"));
  const Snapshot& mesh = *store_.Publish();
  EXPECT_TRUE(RouteInbound(mesh, settings_, *mesh.FindWorkload(waypoint.uid),
                           {Ip("10.0.0.9"), "10.96.0.1:80"}));
}

TEST_F(OwnershipTest, ServiceOnTheProxysNetworkBeatsAnEntryOnThePods) {
  Workload entry = Written("WorkloadEntry", "other", "10.96.0.1");
  client_.network = entry.network = "east";
  Workload waypoint = Pod("waypoint", {"10.0.0.9"});
  waypoint.network = "east";
  Service web = Kubernetes("dev", "web", "10.96.0.1");
  web.waypoint = ByAddress("10.0.0.9", "east");
  Add(entry, waypoint, web);
  EXPECT_EQ(RouteFrom(client_, "10.96.0.1:80")->next_hop, At("10.0.0.9:15008"));
}

TEST_F(OwnershipTest, EntryThatHasThePortIsChosenAmongThoseOfTheAddressOrTheHost) {
  Service hidden = Entry("d", "api", "240.240.0.4", 8443);
  hidden.visibility = Visibility::kNamespace;
  Add(Entry("a", "api", "240.240.0.1"), Entry("b", "API.", "240.240.0.2", 443),
      Entry("c", "db", "240.240.0.1", 5432), hidden, Entry("a", "narrow", "192.0.2.0/24"),
      Entry("b", "wide", "192.0.0.0/16", 443), Entry("c", "all", "0.0.0.0/0", 22));
  EXPECT_EQ(OwnerOf("240.240.0.1:80"), "a/api");
  EXPECT_EQ(OwnerOf("240.240.0.1:443"), "b/API. at 240.240.0.2:443");
  EXPECT_EQ(OwnerOf("240.240.0.1:5432"), "c/db");
  EXPECT_EQ(OwnerOf("240.240.0.1:8443"), "a/api");
  EXPECT_EQ(OwnerOf("240.240.0.1:8443", "d"), "d/api at 240.240.0.4:8443");
  EXPECT_EQ(OwnerOf("240.240.0.1:22"), "a/api");
  EXPECT_EQ(OwnerOf("192.0.2.1:443"), "b/wide");
}

TEST_F(OwnershipTest, PortChoosesNoEntryInPlaceOfAServiceOrPastAWaypoint) {
  const Service web = Kubernetes("dev", "web", "10.96.0.1");
  Add(web, Entry("client", web.hostname, "240.240.0.9", 443));
  EXPECT_EQ(OwnerOf("10.96.0.1:443"), "dev/web");
  EXPECT_EQ(OwnerOf("240.240.0.9:80"), fmt::format("client/{}", web.hostname));

  Add(Entry("a", "api", "240.240.0.1"), Guarded(Entry("b", "api", "240.240.0.2")),
      Entry("c", "api", "240.240.0.3", 443));
  EXPECT_EQ(OwnerOf("240.240.0.2:443"), "b/api");
  EXPECT_EQ(OwnerOf("240.240.0.1:443"), "b/api at 240.240.0.2:443");
}

}  // namespace
}  // namespace culvert::mesh::test
