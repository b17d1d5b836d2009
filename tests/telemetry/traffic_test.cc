// The istio_tcp_* series, the access log and baggage.

#include "telemetry/traffic.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/telemetry/page.h"

namespace culvert::telemetry {
namespace {

using namespace std::chrono_literals;

mesh::Workload WorkloadCalled(const std::string& name) {
  return {.name = name + "-1",
          .ns = "shop",
          .cluster_id = "east",
          .workload_name = name,
          .canonical_name = name + "-app",
          .canonical_revision = "v1",
          .locality = {.region = "eu", .zone = "eu-1"}};
}

class Traffic : public testing::Test {
 protected:
  // Returns the lines without their timestamps.
  static std::string Logged(const std::function<void()>& action) {
    log::Flush();
    testing::internal::CaptureStdout();
    action();
    log::Flush();
    const std::string text = testing::internal::GetCapturedStdout();
    return text.substr(text.find('\t') + 1);
  }

  std::string Carry(Flag flag = Flag::kNone, std::string_view error = {}) {
    return Logged([&] {
      ConnectionRecord record(recorder_, info_, Instant());
      record.AddClientBytes(3);
      record.AddServerBytes(5);
      record.Close(flag, error, log::Level::kInfo, Instant() + 13ms);
      record.Close(Instant());
    });
  }

  // Returns the family's first sample without its name, or an empty string if it has none.
  std::string SampleOf(const std::string& family) {
    const std::string page = PageOf(registry_);
    std::size_t start = page.find("\nistio_tcp_" + family);
    if (start == std::string::npos) return "";
    start = page.find('{', start);
    return page.substr(start, page.find('\n', start) - start);
  }

  Registry registry_;
  TrafficMetrics metrics_{registry_};
  Recorder recorder_{metrics_};
  mesh::Workload web_ = WorkloadCalled("web");
  mesh::Workload db_ = WorkloadCalled("db");
  mesh::Service service_{.name = "db", .ns = "shop", .hostname = "db.shop.svc"};
  SpiffeId web_id_ = SpiffeId::Make("td", "shop", "web").value();
  SpiffeId db_id_ = SpiffeId::Make("td", "shop", "db").value();
  ConnectionInfo info_{
      .source = {SocketAddress::Parse("10.0.0.1:4000").value(), &web_, nullptr, &web_id_},
      .destination = {SocketAddress::Parse("[fd00::2]:15008").value(), &db_, nullptr, &db_id_},
      .hbone_authority = "[fd00::2]:80",
      .service = &service_,
      .mutual_tls = true};
};

TEST_F(Traffic, ASeriesHasIstiosLabelsInOrder) {
  Carry();
  EXPECT_EQ(
      SampleOf("connections_closed_total"),
      R"({reporter="source",source_workload="web",source_canonical_service="web-app",)"
      R"(source_canonical_revision="v1",source_workload_namespace="shop",)"
      R"(source_principal="spiffe://td/ns/shop/sa/web",source_app="web-app",source_version="v1",)"
      R"(source_cluster="east",destination_service="db.shop.svc",)"
      R"(destination_service_namespace="shop",destination_service_name="db",)"
      R"(destination_workload="db",destination_canonical_service="db-app",)"
      R"(destination_canonical_revision="v1",destination_workload_namespace="shop",)"
      R"(destination_principal="spiffe://td/ns/shop/sa/db",destination_app="db-app",)"
      R"(destination_version="v1",destination_cluster="east",request_protocol="tcp",)"
      R"(response_flags="-",connection_security_policy="mutual_tls",source_region="eu",)"
      R"(source_zone="eu-1",destination_region="eu",destination_zone="eu-1"} 1)");
  EXPECT_EQ(SampleOf("connections_failed_total"), "");
}

TEST_F(Traffic, OneAccessLineHasIstiosFieldsInOrder) {
  EXPECT_EQ(Carry(),
            "info\taccess\tconnection complete\t"
            R"(src.addr=10.0.0.1:4000 src.workload="web-1" src.namespace="shop" )"
            R"(src.identity="spiffe://td/ns/shop/sa/web" src.cluster="east" )"
            R"(dst.addr=[fd00::2]:15008 dst.hbone_addr=[fd00::2]:80 dst.service="db.shop.svc" )"
            R"(dst.workload="db-1" dst.namespace="shop" dst.identity="spiffe://td/ns/shop/sa/db" )"
            R"(dst.cluster="east" direction="outbound" bytes_sent=3 bytes_recv=5 duration="13ms")"
            "\n");
}

TEST_F(Traffic, InboundTheLogTurnsRoundAndTheCountersDoNot) {
  info_.direction = Direction::kInbound;
  EXPECT_TRUE(Carry().contains("bytes_sent=5 bytes_recv=3"));
  EXPECT_TRUE(SampleOf("received_bytes_total").ends_with("} 3"));
  EXPECT_TRUE(SampleOf("sent_bytes_total").ends_with("} 5"));
}

TEST_F(Traffic, AFailureFlagsOnlyTheEnd) {
  EXPECT_TRUE(Carry(Flag::kDeny, "no").ends_with("error=\"no\"\n"));
  EXPECT_TRUE(SampleOf("connections_opened_total").contains("response_flags=\"-\""));
  EXPECT_TRUE(SampleOf("connections_closed_total").contains("response_flags=\"DENY\""));
  EXPECT_EQ(SampleOf("connections_failed_total"), SampleOf("connections_closed_total"));
}

TEST_F(Traffic, AnAbandonedRecordIsStillClosed) {
  const std::string line = Logged([&] { const ConnectionRecord record(recorder_, info_, {}); });
  EXPECT_TRUE(line.starts_with("error\t")) << line;
  EXPECT_TRUE(SampleOf("connections_failed_total").contains("response_flags=\"CONNECT\""));
}

TEST_F(Traffic, PlaintextNamesNoSourceIdentity) {
  info_.mutual_tls = false;
  EXPECT_FALSE(Carry().contains("identity"));
  EXPECT_TRUE(SampleOf("connections_opened_total").contains("source_principal=\"unknown\""));
}

TEST_F(Traffic, APeersWordsCannotForgeFieldsOrLines) {
  const Baggage baggage = ParseBaggage("service.name=a\" dst.identity=\"x\ninfo");
  info_.source.workload = nullptr;
  info_.source.baggage = &baggage;
  info_.hbone_authority = "h:1 error=x";
  const std::string line = Carry();
  EXPECT_TRUE(line.contains(R"(src.workload="a\" dst.identity=\"x\ninfo")")) << line;
  EXPECT_TRUE(line.contains(R"(dst.hbone_addr="h:1 error=x")")) << line;
  EXPECT_EQ(std::ranges::count(line, '\n'), 1);
  EXPECT_TRUE(SampleOf("connections_opened_total").ends_with("} 1"));
}

TEST(Baggage, DescribesAWorkloadAndReadsBack) {
  const std::string header = FormatBaggage(WorkloadCalled("web"));
  EXPECT_EQ(ParseBaggage(header), (Baggage{"east", "shop", "web", "web-app", "v1", "eu", "eu-1"}));
}

TEST(Baggage, SkipsWhatItCannotCarryOrRead) {
  EXPECT_FALSE(FormatBaggage(WorkloadCalled("a,k8s.namespace.name=x")).contains("=x"));
  EXPECT_EQ(ParseBaggage(",,=,other=1, k8s.job.name = j ,service.name"),
            Baggage{.workload_name = "j"});
}

}  // namespace
}  // namespace culvert::telemetry
