#include "config/settings.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "admin/views/settings_json.h"
#include "config/worker_count.h"

namespace culvert::config {
namespace {

using namespace std::chrono_literals;
using Variables = Environment::Variables;

constexpr std::string_view kNoMeshFile = "/nonexistent/mesh";

Settings Valid(Variables variables, std::string_view mesh_file = kNoMeshFile) {
  Environment env(std::move(variables));
  Settings settings = ReadSettings(env, mesh_file);
  EXPECT_EQ(env.faults(), std::vector<std::string>());
  EXPECT_EQ(env.Warnings(), std::vector<std::string>());
  return settings;
}

Environment AfterReading(Variables variables) {
  Environment env(std::move(variables));
  static_cast<void>(ReadSettings(env, kNoMeshFile));
  return env;
}

std::string OnlyFault(Variables variables) {
  const std::vector<std::string> faults = AfterReading(std::move(variables)).faults();
  return faults.size() == 1 ? faults.front() : fmt::format("{} faults", faults.size());
}

TEST(Durations, AreSummedTermsInAnySpelling) {
  for (const char* text : {"90", "90s", "1m30s", " 1 M + 30 Sec ", "1min 30000ms", "9s * 10",
                           "1.5m", "0.025 h", "89.5s .5s"}) {
    EXPECT_EQ(ParseDuration(text).value_or(Duration()), 90s) << text;
  }
  for (const char* text : {"", "s", "1.5.0s", "1,5s", ".s", "1e3", "nan", "-1s", "1s+",
                           "1 fortnight", "51y", "1y*1y", "99999999999999999999999"}) {
    EXPECT_FALSE(ParseDuration(text)) << text;
  }
}

TEST(Durations, HaveExactFractions) {
  EXPECT_EQ(ParseDuration("1.5s").value(), 1500ms);
  EXPECT_EQ(ParseDuration("0.3s").value(), 300ms);
  EXPECT_EQ(ParseDuration("1.001").value(), 1001ms);
}

TEST(Settings, EveryWordForYesAndNoIsRead) {
  for (const char* no : {"no", "No", "OFF", "n", "0", "false"}) {
    const Settings settings = Valid({{"CULVERT_HANDOVER", no}, {"ISTIO_META_DNS_CAPTURE", no}});
    EXPECT_EQ(settings.handover_directory, "") << no;
    EXPECT_FALSE(settings.pods.listeners.dns) << no;
  }
  for (const char* yes : {"yes", "On", "Y", "1", "TRUE"}) {
    const Settings settings = Valid({{"CULVERT_HANDOVER", yes}, {"TLS12_ENABLED", yes}});
    EXPECT_NE(settings.handover_directory, "") << yes;
    EXPECT_TRUE(settings.certificates.request.tls_policy.allow_tls12) << yes;
  }
}

TEST(Settings, AdviceNeverNamesTheOpposite) {
  for (const char* text : {"of", "non", "nope", "never", "tr", "2"}) {
    EXPECT_TRUE(OnlyFault({{"CULVERT_HANDOVER", text}}).ends_with("expected true or false"))
        << text;
  }
}

TEST(Settings, OtherPlainFormsAreRead) {
  const Settings settings = Valid({{"PACKET_MARK", "0x539"},
                                   {"CULVERT_IO_ENGINE", "io-uring"},
                                   {"HTTP2_STREAM_WINDOW_SIZE", "2MiB"},
                                   {"TRUST_DOMAIN_ALIASES", "spiffe://a.org"}});
  EXPECT_EQ(settings.pods.mark, 1337);
  EXPECT_EQ(settings.proxy.engine, io::EngineKind::kIoUring);
  EXPECT_EQ(settings.proxy.hbone.max_stream_window, 2 * kMiB);
  EXPECT_EQ(settings.proxy.trust_domain_aliases, std::vector<std::string>{"a.org"});
}

TEST(Settings, ASmallBudgetBoundsTheLabelsOfMetrics) {
  EXPECT_EQ(Valid({{"CULVERT_MEMORY_BUDGET", "64Mi"}}).metrics.max_label_bytes, 16 * kMiB);
  EXPECT_EQ(Valid({{"CULVERT_MEMORY_BUDGET", "8Gi"}}).metrics.max_label_bytes, 128 * kMiB);
}

TEST(Settings, HandoverUsesTheAgentsDirectoryUnlessToldOtherwise) {
  EXPECT_EQ(Valid({{"INPOD_UDS", "/run/agent/zds.sock"}}).handover_directory, "/run/agent");
  EXPECT_EQ(Valid({{"CULVERT_HANDOVER_DIR", "/run/own"}}).handover_directory, "/run/own");
  EXPECT_EQ(Valid({{"CULVERT_HANDOVER", "off"}}).handover_directory, "");
  EXPECT_EQ(
      Valid({{"PROXY_MODE", "dedicated"}, {"PROXY_WORKLOAD_INFO", "a/b/c"}}).handover_directory,
      "");
}

TEST(Settings, TheStockChartsEnvironmentIsUnderstoodWhole) {
  const Settings settings = Valid({{"CA_ADDRESS", "istiod-1.istio-system.svc:15012"},
                                   {"XDS_ADDRESS", "istiod-2.istio-system.svc:15012"},
                                   {"RUST_LOG", "info"},
                                   {"RUST_BACKTRACE", "1"},
                                   {"INPOD_ENABLED", "true"},
                                   {"ISTIO_META_CLUSTER_ID", "east"},
                                   {"ISTIO_META_ENABLE_HBONE", "true"},
                                   {"TERMINATION_GRACE_PERIOD_SECONDS", "30"},
                                   {"POD_NAME", "ztunnel-x"},
                                   {"POD_NAMESPACE", "istio-system"},
                                   {"NODE_NAME", "n1"},
                                   {"INSTANCE_IP", "10.0.0.9"},
                                   {"SERVICE_ACCOUNT", "ztunnel"},
                                   {"ZTUNNEL_CPU_LIMIT", "16"},
                                   {"KUBERNETES_SERVICE_HOST", "10.96.0.1"},
                                   {"KUBERNETES_SERVICE_PORT", "443"},
                                   {"HOSTNAME", "ztunnel-x"},
                                   {"PATH", "/bin"}});
  EXPECT_EQ(settings.drain_deadline, 25s);
  EXPECT_EQ(settings.proxy.worker_count, 4);
  EXPECT_EQ(settings.pods.mark, 1337);
  EXPECT_EQ(settings.pods.own.value().name, "ztunnel-x");
  EXPECT_TRUE(settings.pods.listeners.dns);
  EXPECT_EQ(settings.mesh_source.xds.value().server.host, "istiod-2.istio-system.svc");
  EXPECT_EQ(settings.mesh_source.xds.value().cluster_id, "east");
  EXPECT_EQ(settings.mesh_source.node.metadata.at("ENABLE_HBONE"), "true");
}

TEST(Settings, ValuesAsPeopleTypeThemWorkLikeTheCleanForm) {
  const Settings settings =
      Valid({{"TLS12_ENABLED", "True"},
             {"LOG_FORMAT", " JSON\r\n"},
             {"PROXY_MODE", "Dedicated "},
             {"PROXY_WORKLOAD_INFO", "\xef\xbb\xbfns/vm/sa\n"},
             {"ISTIO_META_DNS_CAPTURE", " TRUE "},
             {"AUTH_TOKEN", "secret\n"},
             {"XDS_ADDRESS", " "},
             {"TRUST_DOMAIN_ALIASES", "a.org, b.org,"},
             {"CULVERT_CONNECT_TIMEOUT", "500 ms"},
             {"PROXY_CONFIG", "\xef\xbb\xbfstatsPort: 1\r\nproxyMetadata:\r\n"}});
  EXPECT_TRUE(settings.certificates.request.tls_policy.allow_tls12);
  EXPECT_EQ(settings.log_format, log::Format::kJson);
  EXPECT_EQ(settings.pods.dedicated.value().ns, "ns");
  EXPECT_EQ(settings.pods.mark, 0);
  EXPECT_FALSE(settings.certificates.request.impersonate);
  EXPECT_TRUE(settings.pods.listeners.dns);
  EXPECT_EQ(settings.certificates.ca.token, "secret");
  EXPECT_FALSE(settings.mesh_source.xds);
  EXPECT_EQ(settings.proxy.trust_domain_aliases, (std::vector<std::string>{"a.org", "b.org"}));
  EXPECT_EQ(settings.proxy.hbone.setup_timeout, 500ms);
  EXPECT_EQ(settings.stats_port, 1);
}

TEST(Settings, EachBadValueIsNamedWithItsVariable) {
  for (const auto& [name, value] : Variables{{"IPV6_ENABLED", ""},
                                             {"FAKE_CA", "true"},
                                             {"CA_ADDRESS", ""},
                                             {"XDS_ADDRESS", "istiod:port"},
                                             {"COMPLIANCE_POLICY", "fips-140-2"},
                                             {"HTTP2_FRAME_SIZE", "100"},
                                             {"KEEPALIVE_TIME", "10h"},
                                             {"PACKET_MARK", "-1"},
                                             {"RUST_LOG", "access=loud"},
                                             {"CULVERT_PING_INTERVAL", "0"},
                                             {"ZTUNNEL_WORKER_THREADS", "101%"},
                                             {"ZTUNNEL_RESOURCE_CPU_LIMIT", "nan"},
                                             {"TRUST_DOMAIN_ALIASES", "https://a.org"},
                                             {"ISTIO_META_DNS_PROXY_ADDR", "dns:53"},
                                             {"XDS_ON_DEMAND", "true"}}) {
    const std::string fault = OnlyFault({{name, value}});
    EXPECT_TRUE(fault.starts_with(fmt::format("{}=\"{}\": ", name, value)))
        << name << ": " << fault;
  }
}

TEST(Settings, ContradictionsAreFaults) {
  EXPECT_TRUE(OnlyFault({{"PROXY_MODE", "dedicated"}}).starts_with("PROXY_WORKLOAD_INFO is not"));
  EXPECT_TRUE(OnlyFault({{"LOCAL_XDS", ""}, {"LOCAL_XDS_PATH", "a"}}).contains("LOCAL_XDS is set"));
  EXPECT_TRUE(OnlyFault({{"ENABLE_PROXY", "false"}, {"ISTIO_META_DNS_CAPTURE", "false"}})
                  .contains("nothing to run"));
}

TEST(Settings, SlipsGetTheNearestSpelling) {
  EXPECT_TRUE(OnlyFault({{"PROXY_MODE", "dedicted"}}).ends_with("did you mean dedicated?"));
  EXPECT_TRUE(OnlyFault({{"RUST_LOG", "inf"}}).ends_with("did you mean info?"));
  EXPECT_EQ(
      AfterReading({{"XDS_ADRESS", "x"}, {"CULVERT_ENGINE", "x"}}).Warnings(),
      (std::vector<std::string>{"unknown variable CULVERT_ENGINE; did you mean CULVERT_IO_ENGINE?",
                                "unknown variable XDS_ADRESS; did you mean XDS_ADDRESS?"}));
}

TEST(Settings, SecretsReachNeitherFaultsNorTheDump) {
  const std::string fault = OnlyFault({{"CA_HEADER_KEY", "hunter2\x01"}});
  EXPECT_TRUE(fault.starts_with("CA_HEADER_KEY") && !fault.contains("hunter2")) << fault;
  const std::string dump =
      admin::ConfigJson(Valid({{"XDS_HEADER_API_KEY", "hunter2"}, {"AUTH_TOKEN", "hunter2"}}));
  EXPECT_TRUE(dump.contains("api_key") && !dump.contains("hunter2")) << dump;
}

TEST(Settings, VariablesOverlayProxyConfigWhichOverlaysTheMeshFile) {
  const std::string path = fmt::format("{}culvert-mesh-{}", testing::TempDir(), ::getpid());
  std::ofstream(path)
      << "trustDomain: x\ndefaultConfig:\n  discoveryAddress: d:1\n  statsPort: 2\n"
         "  proxyAdminPort: 3\n  proxyMetadata: {A: file, B: file, ISTIO_META_C: c}";
  const Settings settings =
      Valid({{"PROXY_CONFIG", R"({"statsPort": 4, "proxyMetadata": {"A": "json", "B": "json"}})"},
             {"ISTIO_META_B", "variable"}},
            path);
  ::unlink(path.c_str());
  EXPECT_EQ(settings.mesh_source.xds.value().server.ToString(), "d:1");
  EXPECT_EQ(settings.admin_port, 3);
  EXPECT_EQ(settings.stats_port, 4);
  EXPECT_EQ(settings.mesh_source.node.metadata,
            (std::map<std::string, std::string>{{"A", "json"}, {"B", "variable"}, {"C", "c"}}));
  EXPECT_TRUE(OnlyFault({{"PROXY_CONFIG", "a: 1\nstatsPort: x"}}).contains("line 2: statsPort"));
}

TEST(Settings, CredentialsInProxyConfigReachNeitherTheDumpNorAFault) {
  const std::string unclosed =
      "proxyMetadata: {XDS_HEADER_A: hush, CA_HEADER_B: hush, ISTIO_META_my_token: hush, C: shown";
  const std::string dump = admin::ConfigJson(Valid({{"PROXY_CONFIG", unclosed + "}"}}));
  EXPECT_FALSE(dump.contains("hush")) << dump;
  EXPECT_TRUE(dump.contains("XDS_HEADER_A") && dump.contains("shown")) << dump;
  const std::string fault = OnlyFault({{"PROXY_CONFIG", unclosed}});
  EXPECT_TRUE(fault.starts_with("PROXY_CONFIG: line ")) << fault;
  EXPECT_FALSE(fault.contains("hush")) << fault;
}

TEST(Settings, OnlyADedicatedProxyMarksItsOwnLookups) {
  Variables variables = {{"PACKET_MARK", "7"}};
  EXPECT_EQ(Valid(variables).proxy.dns.mark, 0);
  variables.insert({{"PROXY_MODE", "dedicated"}, {"PROXY_WORKLOAD_INFO", "ns/vm/sa"}});
  EXPECT_EQ(Valid(variables).proxy.dns.mark, 7);
}

TEST(Settings, TheDrainEndsWithinTheGracePeriod) {
  for (const auto& [grace, deadline] : {std::pair("0", 1s), {"5", 4s}, {"10", 9s}, {"11", 6s}}) {
    EXPECT_EQ(Valid({{"TERMINATION_GRACE_PERIOD_SECONDS", grace}}).drain_deadline, deadline);
  }
}

TEST(WorkerCount, FollowsZtunnelsOrderOfPreference) {
  const auto count = [](Variables variables, std::optional<std::uint16_t> concurrency = {}) {
    Environment env(std::move(variables));
    return ReadWorkerCount(env, concurrency, 17);
  };
  EXPECT_EQ(count({}), 5);
  EXPECT_EQ(count({{"ZTUNNEL_CPU_LIMIT", "1"}}), 2);
  EXPECT_EQ(count({{"ZTUNNEL_RESOURCE_CPU_REQUEST", "7"}}), 7);
  EXPECT_EQ(count({{"ZTUNNEL_RESOURCE_CPU_LIMIT", "500m"}}), 1);
  EXPECT_EQ(count({{"ZTUNNEL_RESOURCE_CPU_LIMIT", "2.5"}}, 0), 3);
  EXPECT_EQ(count({{"ZTUNNEL_WORKER_THREADS", "50%"}}, 3), 9);
  EXPECT_EQ(count({{"ZTUNNEL_WORKER_THREADS", "0"}}), 17);
}

}  // namespace
}  // namespace culvert::config
