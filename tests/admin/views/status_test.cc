#include "admin/views/status.h"

#include <gtest/gtest.h>

namespace culvert::admin {
namespace {

TEST(Status, ListsOnlyTheBusiestConnectionsAndCountsThemAll) {
  Status status;
  status.pods.push_back({std::make_shared<inpod::Pod>(inpod::PodInfo{"uid", "web", "shop"})});
  for (std::uint64_t i = 1; i <= 100; ++i) {
    status.traffic.connections.push_back({.pod_uid = "uid", .server_bytes = 1000 + i});
  }
  status.traffic.refusals.push_back({.reason = "tls", .error = "not UTF-8: \xff"});
  const std::string page = StatusJson(status);
  EXPECT_TRUE(page.contains("\"connections\": 100"));
  EXPECT_LT(page.find("1100"), page.find("1081"));
  EXPECT_FALSE(page.contains("1080"));
  EXPECT_TRUE(page.contains("shop/web"));
}

}  // namespace
}  // namespace culvert::admin
