#include "admin/pages.h"

#include <gtest/gtest.h>

#include "telemetry/registry.h"
#include "tests/admin/bodies.h"

namespace culvert::admin {
namespace {

Response Ask(const Handler& handler, const Request& request) {
  Response answer{.status = 0};
  handler(request, [&answer](Response response) { answer = std::move(response); });
  if (answer.source) answer.body = WholeBody(std::move(answer.source));
  return answer;
}

TEST(Request, DecodesParameters) {
  const Request request{.query = "a=x%2Fy+z&flag&b=100%&c=%4&level=access=debug"};
  EXPECT_EQ(request.Parameter("a"), "x/y z");
  EXPECT_EQ(request.Parameter("flag"), "");
  EXPECT_EQ(request.Parameter("b"), "100%");
  EXPECT_EQ(request.Parameter("c"), "%4");
  EXPECT_EQ(request.Parameter("level"), "access=debug");
  EXPECT_FALSE(request.Parameter("fla"));
  const std::string awkward = "[::1]:80 &=%+\r\n\xff";
  EXPECT_EQ(Request{.query = "v=" + PercentEncode(awkward)}.Parameter("v"), awkward);
}

TEST(Request, AnItemWithNoWeightIsNotAccepted) {
  EXPECT_TRUE(Accepts("br, GZIP;q=0.5", "gzip"));
  EXPECT_FALSE(Accepts("gzip; q=0.0, br", "gzip"));
  EXPECT_FALSE(Accepts("x-gzip", "gzip"));
}

TEST(ReadinessHandler, NamesWhatIsPendingInOrder) {
  std::vector<std::string> pending = {"b", "a"};
  const Handler site = ReadinessHandler([&pending] { return pending; });
  const Response waiting = Ask(site, {"GET", "/healthz/ready"});
  EXPECT_EQ(waiting.status, kServerError);
  EXPECT_EQ(waiting.body, "not ready, pending: a, b\n");
  pending.clear();
  EXPECT_EQ(Ask(site, {"GET", "/healthz/ready"}).body, "ready\n");
  EXPECT_EQ(Ask(site, {"HEAD", "/healthz/ready"}).status, kOk);
  EXPECT_EQ(Ask(site, {"POST", "/healthz/ready"}).allow, "GET, HEAD");
  EXPECT_EQ(Ask(site, {"POST", "/healthz/ready"}).status, kMethodNotAllowed);
  EXPECT_EQ(Ask(site, {"GET", "/healthz/ready/"}).status, kNotFound);
}

TEST(MetricsHandler, SpeaksOpenMetricsToThoseWhoAsk) {
  telemetry::Registry registry;
  registry.AddValue({"a_total", "A."}, [] { return 1; });
  const Handler site = MetricsHandler(registry);
  EXPECT_TRUE(Ask(site, {"GET", "/metrics"}).body.contains("# TYPE a_total counter"));
  const Response open = Ask(
      site, {"GET", "/stats/prometheus", "", "application/openmetrics-text;version=1.0.0;q=0.5"});
  EXPECT_TRUE(open.content_type.starts_with("application/openmetrics-text"));
  EXPECT_TRUE(open.body.contains("# TYPE a counter"));
  EXPECT_EQ(Ask(site, {"GET", "/"}).status, kNotFound);
}

TEST(AdminHandler, ListsItsPagesAndQuitsOnlyOnPost) {
  int drains = 0;
  const Handler site = AdminHandler({QuitPage([&drains] { ++drains; })});
  EXPECT_TRUE(Ask(site, {"GET", "/"}).body.contains("/quitquitquit"));
  EXPECT_EQ(Ask(site, {"GET", "/quit"}).status, kNotFound);
  EXPECT_EQ(Ask(site, {"GET", "/quitquitquit"}).status, kMethodNotAllowed);
  EXPECT_EQ(Ask(site, {"POST", "/quitquitquit"}).body, "shutdown now\n");
  EXPECT_EQ(drains, 1);
}

TEST(LoggingPage, MergesResetsAndChangesNothingOnAMistake) {
  const Handler page = LoggingPage(log::Filter(log::Level::kInfo)).handler;
  const auto post = [&page](const char* query) { return Ask(page, {"POST", "", query}).body; };
  EXPECT_EQ(post("level=access:warning"), "current log level is access=warn,info\n");
  EXPECT_EQ(post("level=debug"), "current log level is access=warn,debug\n");
  EXPECT_TRUE(post("reset&level=off,loud").starts_with("Invalid level provided: off,loud\n"));
  EXPECT_EQ(post("level="), "current log level is access=warn,debug\n");
  EXPECT_EQ(post("level=info&reset"), "current log level is info\n");
  EXPECT_EQ(Ask(page, {"GET"}).status, kMethodNotAllowed);
}

}  // namespace
}  // namespace culvert::admin
