#include "telemetry/roster.h"

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <string>

#include "mesh/store.h"
#include "telemetry/registry.h"
#include "telemetry/traffic.h"
#include "tests/telemetry/page.h"

namespace culvert::telemetry {
namespace {

class RosterTest : public testing::Test {
 protected:
  const mesh::Workload& Add(const std::string& name, const std::string& revision = "v1") {
    mesh::Workload workload;
    workload.uid = name + revision;
    workload.name = name;
    workload.ns = "shop";
    workload.workload_name = name;
    workload.canonical_revision = revision;
    store_.Upsert(workload);
    return *store_.Publish()->FindWorkload(name + revision);
  }

  void Connect(const ConnectionInfo& info) { ConnectionRecord(recorder_, info, now_).Close(now_); }

  std::string PageAfter(Duration idle) {
    const Roster roster(*store_.Publish());
    registry_.Expire(now_, roster);
    registry_.Expire(now_ += idle, roster);
    return PageOf(registry_);
  }

  mesh::Store store_{"node"};
  Registry registry_;
  TrafficMetrics metrics_{registry_};
  Recorder recorder_{metrics_};
  Instant now_;
};

TEST_F(RosterTest, ASeriesGoesMinutesAfterEitherWorkloadAndStaysWhileBothLive) {
  const mesh::Workload& web = Add("web");
  Connect({.source = {.workload = &web}, .destination = {.workload = &Add("db")}});
  Connect({.source = {.workload = &web}, .destination = {.workload = &Add("db", "v0")}});
  Connect({.source = {.workload = &Add("job")}});
  store_.RemoveWorkload("dbv0");
  store_.RemoveWorkload("jobv1");

  std::string page = PageAfter(std::chrono::minutes(4));
  EXPECT_TRUE(page.contains("\"job\"") && page.contains("\"v0\""));
  page = PageAfter(std::chrono::minutes(1));
  EXPECT_FALSE(page.contains("\"job\"") || page.contains("\"v0\""));
  EXPECT_TRUE(PageAfter(std::chrono::days(100)).contains("destination_workload=\"db\""));
}

TEST_F(RosterTest, ASeriesGoesWithItsService) {
  mesh::Service service;
  service.ns = "shop";
  service.hostname = "kept";
  store_.Upsert(service);
  const mesh::Workload& web = Add("web");
  Connect({.source = {.workload = &web}, .service = &service});
  service.hostname = "gone";
  Connect({.source = {.workload = &web}, .service = &service});

  const std::string page = PageAfter(std::chrono::minutes(5));
  EXPECT_TRUE(page.contains("\"kept\""));
  EXPECT_FALSE(page.contains("\"gone\""));
}

TEST_F(RosterTest, ASeriesOfAnotherClustersWorkloadLastsADay) {
  const Baggage remote = ParseBaggage("k8s.cluster.name=east,k8s.namespace.name=far");
  Connect({.source = {.baggage = &remote}, .destination = {.workload = &Add("web")}});

  EXPECT_TRUE(PageAfter(std::chrono::hours(23)).contains("\"east\""));
  EXPECT_FALSE(PageAfter(std::chrono::hours(1)).contains("\"east\""));
}

}  // namespace
}  // namespace culvert::telemetry
