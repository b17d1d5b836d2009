// Slips in a file like the manual's, and the near misses that are not slips.
#include <gtest/gtest.h>

#include <vector>

#include "xds/local/config.h"

namespace culvert::xds {
namespace {

constexpr std::string_view kTwoMachines = R"(workloads:
- name: web
  namespace: shop
  serviceAccount: web
  protocol: HBONE
  workloadIps: [192.0.2.10]
  services: {}
- name: db
  namespace: shop
  serviceAccount: db
  protocol: HBONE # of db
  workloadIps: [192.0.2.20]
  services: {}
  authorizationPolicies: [shop/only-web]
policies:
- name: only-web
  namespace: shop
  scope: WorkloadSelector
  action: Allow
  dryRun: false
  rules:
  - - - principals:
        - !Exact cluster.local/ns/shop/sa/web
        destinationPorts: [5432]
- name: no-db
  namespace: "shop"
  scope: Namespace
  action: Deny
  dryRun: False
  rules: [[[{principals: [!Exact cluster.local/ns/shop/sa/db]}]]]
)";
constexpr std::string_view kDenied = "principals: [!Exact cluster.local/ns/shop/sa/db]";
constexpr std::string_view kAllowed = "- !Exact cluster.local/ns/shop/sa/web";
constexpr std::string_view kThirdMachine = "policies:\n";

struct Edit {
  std::string_view from;
  std::string to;
  std::string_view start;  // Of the error, or of the only warning.
  std::string_view part;
};

std::string WithEdit(const Edit& edit) {
  std::string text(kTwoMachines);
  return text.replace(text.find(edit.from), edit.from.size(), edit.to);
}

std::string Outcome(std::string_view text, const LocalContext& context = {}) {
  const Result<LocalConfig> config = ParseLocalConfig(text, context);
  if (!config) return config.error().message;
  if (config->warnings.empty()) return "clean";
  return config->warnings.size() == 1 ? "warning: " + config->warnings[0] : "several warnings";
}

void ExpectOutcomes(const std::vector<Edit>& edits) {
  ASSERT_EQ(Outcome(kTwoMachines), "clean");
  for (const Edit& edit : edits) {
    const std::string outcome = Outcome(WithEdit(edit));
    EXPECT_TRUE(outcome.starts_with(edit.start) && outcome.contains(edit.part))
        << edit.to << " gives " << outcome;
  }
}

std::string Third(std::string_view keys) {
  return fmt::format("- {{name: c, namespace: shop, services: {{}}, {}}}\npolicies:\n", keys);
}

TEST(LocalReviewTest, AValueThatSwallowsLinesIsAnErrorAtItsFirst) {
  ExpectOutcomes({
      {"[shop/only-web]\n", "[shop/only-web]\n  node: 'a\n", "line 15: ", "close its quote"},
      {"name: db", "name: \"db", "line 8: ", "close its quote"},
      {"name: no-db", "name: 'no-db", "line 25: ", "close its quote"},
      {kAllowed, "- !Exact 'cluster.local/ns/shop/sa/web", "line 23: ", "close its quote"},
      {kAllowed, "- a*\n          - b*", "line 23: ", "indentation"},
      {"name: db", "name: |\n    db\n    protocol: TCP", "line 8: ", "runs on"},
      {"policies:", std::string("\0\0\0\0", 4), "line 15: ", "control character 0x00"},
      {"workloads:", "```yaml\nworkloads:", "line 1: ", "such as `"},
      {"policies:", "\x04policies:", "line 15: ", "control character 0x04"},
      {"name: db", "name: db\n  canonicalName: 'a: b - c #d'", "clean"},
  });
}

TEST(LocalReviewTest, NoUnclosedQuoteAnywhereLosesAPolicy) {
  const std::vector<mesh::Policy> policies = ParseLocalConfig(kTwoMachines).value().policies;
  for (std::size_t at = kTwoMachines.find(' '); at != std::string_view::npos;
       at = kTwoMachines.find(' ', at + 1)) {
    if (kTwoMachines[at + 1] == ' ') continue;
    for (const char* quote : {"'", "\""}) {
      const std::string text = std::string(kTwoMachines).insert(at + 1, quote);
      const Result<LocalConfig> config = ParseLocalConfig(text);
      EXPECT_TRUE(!config || config->policies == policies) << text;
    }
  }
}

TEST(LocalReviewTest, APrincipalMayHaveItsScheme) {
  const std::vector<mesh::Policy> policies = ParseLocalConfig(kTwoMachines).value().policies;
  for (const char* form :
       {"!Exact spiffe://", "!Exact SPIFFE://", "!Suffix spiffe://", "spiffe://"}) {
    const std::string list = fmt::format("principals: [{}cluster.local/ns/shop/sa/db]", form);
    EXPECT_EQ(ParseLocalConfig(WithEdit({kDenied, list})).value().policies, policies) << form;
  }
  const auto negated =
      ParseLocalConfig(WithEdit({kDenied, "notPrincipals: [!Prefix spiffe://a/]"}));
  EXPECT_EQ(negated.value().policies[1].rules[0][0][0].not_principals[0].text, "a/");
}

TEST(LocalReviewTest, APolicyThatAppliesToNothingIsAnError) {
  ExpectOutcomes({
      {"  authorizationPolicies", "  # authorizationPolicies", "line 16: ", "applies to nothing"},
      {"scope: Namespace", "scope: WorkloadSelector", "line 25: ", "applies to nothing"},
      {"\"shop\"", "shpo", "line 25: ", "did you mean shop?"},
      {"[shop/only-web]", "[shop/only_web]", "line 14: ", R"(the nearest is "shop/only-web")"},
      {"Namespace\n  action: Deny\n  dryRun: False",
       "WorkloadSelector\n  action: Deny\n  dryRun: yes",
       "warning: line 25: ", "applies to nothing"},
      {"\"shop\"\n  scope: Namespace", "root\n  scope: Global", "clean"},
  });
}

TEST(LocalReviewTest, AControlPlaneMaySupplyWhatTheFileLacks) {
  const LocalContext beside_xds{.whole_mesh = false, .own = {{"shop", "other", "other"}}};
  EXPECT_EQ(Outcome(WithEdit({"[shop/only-web]", "[shop/from-istiod]"}), beside_xds), "clean");
}

TEST(LocalReviewTest, AnEmptiedListOrClauseThatAdmitsMoreIsAnError) {
  const std::string rules = fmt::format("[[[{{{}}}]]]", kDenied);
  ExpectOutcomes({
      {kAllowed, "# - web", "line 22: ", R"(empty "principals", which everyone matches)"},
      {kAllowed, "  []", "line 23: ", R"(empty "principals")"},
      {"[5432]", "[]", "line 24: ", R"(empty "destinationPorts")"},
      {"[5432]", "[5432]\n        sourceIps:", "line 25: ", R"(empty "sourceIps")"},
      {"[5432]", "[5432]\n    - []", "line 25: ", "empty clause"},
      {"[5432]", "[5432]\n  - []", "line 25: ", "empty rule"},
      {kDenied, "notPrincipals: []", "line 30: ", "nobody matches"},
      {kDenied, "", "line 30: ", "empty match"},
      {rules, "", "line 30: ", "denies nobody"},
      // These admit no more than they seem to.
      {"[5432]", "[5432]\n        notSourceIps: []", "clean"},
      {kDenied, "principals: []", "clean"},
      {rules, "[[]]", "clean"},
      {rules, "[]", "warning: line 30: ", "denies nobody"},
      {kDenied, "principals: [], destinationPorts: [1]", "warning: line 30: ", "everyone matches"},
      {"  destinationPorts", "- destinationPorts", "warning: line 24: ", "make them one match"},
  });
}

TEST(LocalReviewTest, AnItemThatMissesWhomItShouldKeepOutIsAnError) {
  ExpectOutcomes({
      {kDenied, "principals: [!Exact db]", "line 30: ", "a principal is"},
      {kDenied, "principals: [!Exact shop/db]", "line 30: ", "a principal is"},
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/db/]", "line 30: ", "a principal is"},
      {kDenied, "principals: [!Prefix ns/shop/]", "line 30: ", "a principal is"},
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/*]", "line 30: ", "a star"},
      {kDenied, "principals: [!Suffix “sa/db”]", "line 30: ", "such characters"},
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/DB]", "line 30: ", "sa/db\", or"},
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/bd]", "line 30: ", "sa/db\", or"},
      {kDenied, "principals: [!Exact cluster.locl/ns/shop/sa/db]", "line 30: ", "sa/db\", or"},
      {kDenied, "namespaces: [!Exact ns/shop]", "line 30: ", "no slash"},
      {kDenied, "namespaces: [!Exact 'shop, a']", "line 30: ", "such characters"},
      {kDenied, "namespaces: [Shop]", "line 30: ", R"(write "shop")"},
      {kDenied, "serviceAccounts: [{namespace: shop, serviceAccount: }]", "line 30: ", "never"},
      {kDenied, "serviceAccounts: [{namespace: shop, serviceAccount: wbe}]",
       "line 30: ", "shop/web"},
      {"[5432]", "[5432]\n        notPrincipals: [!Exact db]", "line 25: ", "a principal is"},
      // A machine that has left the mesh may still hold a key.
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/db2]", "warning: ", "no workload"},
      {kDenied, "principals: [!Exact cluster.local/ns/shop/sa/mail]", "warning: ", "no workload"},
      {kDenied, "principals: [!Prefix cluster.local/n, !Prefix a/ns/b/sa/, !Suffix /db]", "clean"},
      {kDenied, "sourceIps: [192.0.2.20/24]", "warning: line 30: ", "all of 192.0.2.0/24"},
      {kAllowed, "- !Exact web", "warning: line 23: ", "a principal is"},
  });
}

TEST(LocalReviewTest, AWorkloadThatWouldBeReachedInPlaintextIsAnError) {
  ExpectOutcomes({
      {"protocol: HBONE # of db", "", "line 8: ", R"("shop/db" has no "protocol")"},
      {"HBONE # of db", "", "line 8: ", R"(has no "protocol")"},
      {"[192.0.2.20]", "", "line 12: ", "has no address"},
      {"[192.0.2.20]", "[192.0.2.10]",
       "line 12: ", R"(already the address of "shop/web" on line 2)"},
      {"name: db", "name: db\n  network: default", "line 8: ", "no networkGateway"},
      {"serviceAccount: db", "serviceAccount: db#1", "line 8: ", "is no identity"},
      {kThirdMachine,
       Third("workloadIps: [], protocol: HBONE}\n- {namespace: shop, services: {}, workloadIps: "
             "[192.0.2.30]"),
       "line 16: ", R"(has no "protocol")"},
      {"HBONE # of db", "TCP", "clean"},
      {"[192.0.2.20]", "[]", "warning: line 12: ", "has no address"},
      {kThirdMachine, Third("workloadIps: [192.0.2.30]"), "warning: line 15: ", "plaintext"},
  });
}

TEST(LocalReviewTest, TheWholeMeshMustDescribeThisMachine) {
  const auto as = [](LocalContext::OwnWorkload own, std::string_view text = kTwoMachines) {
    return Outcome(text, {.own = std::move(own)});
  };
  EXPECT_EQ(as({"shop", "db", "db"}), "clean");
  EXPECT_EQ(as({"shop", "dbb", "db"}),
            "line 8: no workload is shop/dbb/db, which PROXY_WORKLOAD_INFO names; the nearest is "
            "this one, shop/db/db");
  EXPECT_TRUE(as({"shop", "db", "default"}).starts_with("line 8: no workload is"));
  EXPECT_TRUE(as({"default", "db", "db"}).starts_with("line 8: no workload is"));
  EXPECT_TRUE(as({"shop", "db", "db", "n1"}).contains(R"(NODE_NAME is "n1")"));
  EXPECT_TRUE(as({"shop", "db", "db"}, "# nothing yet\n").starts_with("line 1: no workload is"));
  EXPECT_TRUE(as({"shop", "c", "default"}, WithEdit({kThirdMachine, Third("workloadIps: []")}))
                  .starts_with("line 15: workload"));
}

}  // namespace
}  // namespace culvert::xds
