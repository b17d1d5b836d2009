// What the command line takes and shows.

#include <gtest/gtest.h>

#include "admin/views/status.h"
#include "cli/arguments.h"
#include "cli/outline.h"

namespace culvert::app {
namespace {

Result<Invocation> Parsed(const std::vector<std::string_view>& arguments) {
  return ParseArguments(arguments, {.min_words = 1, .max_words = 1, .admin_port = true});
}

TEST(Arguments, OptionsMayComeAnywhereInEitherForm) {
  const Invocation invocation = Parsed({"--admin-port", "9", "word", "--json"}).value();
  EXPECT_EQ(invocation.words, std::vector<std::string_view>{"word"});
  EXPECT_TRUE(invocation.json);
  EXPECT_EQ(invocation.admin_port, 9);
  EXPECT_EQ(Parsed({"word", "--admin-port=8"}).value().admin_port, 8);
}

TEST(Arguments, AMistakeIsQuoted) {
  EXPECT_TRUE(Parsed({"a", "--jsno"}).error().message.contains("\"--jsno\""));
  EXPECT_TRUE(Parsed({"a", "b"}).error().message.contains("\"b\""));
  EXPECT_FALSE(Parsed({"a", "--admin-port"}));
  EXPECT_FALSE(Parsed({}));
}

TEST(Outline, ShowsTablesLeavesOutWhatIsEmptyAndDisarmsControls) {
  EXPECT_EQ(Outline(R"({"isReady": true, "none": [], "rows": [{"podName": "a\u001b", "n": 1,
                        "error": ""}, {"podName": "b", "tags": ["x", "y"]}], "in": {"k": null,
                        "v": 2}})")
                .value(),
            "is ready: yes\n"
            "\nrows:\n"
            "  POD NAME  N  TAGS\n"
            "  a\\x1b     1  -\n"
            "  b         -  x, y\n"
            "\nin:\n"
            "  v: 2\n");
  EXPECT_FALSE(Outline("<html>"));
}

TEST(Status, ListsOnlyTheBusiestConnectionsAndCountsThemAll) {
  Status status;
  status.pods.push_back({std::make_shared<inpod::Pod>(inpod::PodInfo{"uid", "web", "shop"})});
  for (std::uint64_t i = 1; i <= 100; ++i) {
    status.traffic.connections.push_back({.pod_uid = "uid", .server_bytes = 1000 + i});
  }
  status.traffic.refusals.push_back({.reason = "tls", .error = "not UTF-8: \xff"});
  const std::string json = StatusJson(status);
  EXPECT_TRUE(json.contains("\"connections\": 100"));
  EXPECT_LT(json.find("1100"), json.find("1081"));
  EXPECT_FALSE(json.contains("1080"));
  EXPECT_TRUE(Outline(json).value().contains("shop/web"));
}

}  // namespace
}  // namespace culvert::app
