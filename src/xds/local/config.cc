#include "xds/local/config.h"

#include <fmt/core.h>

#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/read_file.h"
#include "base/typed_text.h"
#include "xds/local/fields.h"
#include "xds/local/records.h"
#include "xds/local/review.h"
#include "xds/local/yaml.h"

namespace culvert::xds {
namespace {

// Gives a workload that has no uid one that stays the same from one edit to the next.
std::string EnsureKey(mesh::Workload& workload) {
  if (workload.uid.empty()) {
    std::string name = workload.name;
    if (name.empty()) {
      name =
          workload.ips.empty() ? std::string(workload.hostname) : workload.ips.front().ToString();
    }
    workload.uid = fmt::format("{}/{}", workload.ns, name);
  }
  return workload.uid;
}
std::string EnsureKey(const yaml::ServiceEntry& entry) {
  return fmt::format("{}/{}", entry.service.ns, entry.service.hostname);
}
std::string EnsureKey(const mesh::Policy& policy) { return policy.Key(); }

// A repeated key is an error, since the later record would silently replace the earlier.
template <typename Record>
yaml::Decoder Section(std::string_view what, std::vector<Record>& records) {
  return [what, &records](const yaml::Node& list) {
    std::unordered_map<std::string, int> lines;
    return yaml::ForEachItem(list, [&](const yaml::Node& item) -> Result<> {
      if (Result<> decoded = yaml::Decode(item, records.emplace_back()); !decoded) return decoded;
      const auto [first, fresh] = lines.emplace(EnsureKey(records.back()), item.line);
      if (fresh) return {};
      return yaml::FailAt(item, "{} \"{}\" is already given on line {}", what, first->first,
                          first->second);
    });
  };
}

// Makes each workload a member of the services that list it. A membership that the workload states
// itself takes precedence.
Result<> JoinListedEndpoints(const std::vector<yaml::ServiceEntry>& entries,
                             std::vector<mesh::Workload>& workloads) {
  std::vector<std::string_view> uids;
  std::unordered_map<std::string_view, mesh::Workload*> by_uid;
  for (mesh::Workload& workload : workloads) {
    uids.emplace_back(workload.uid);
    by_uid.emplace(workload.uid, &workload);
  }
  std::unordered_map<mesh::Workload*, std::vector<mesh::Membership>> joined;
  for (const auto& [service, endpoints] : entries) {
    for (const yaml::ListedEndpoint& endpoint : endpoints) {
      const yaml::Node& uid = *endpoint.workload_uid;
      const auto found = by_uid.find(uid.text);
      if (found == by_uid.end()) {
        if (uids.empty()) return yaml::FailAt(uid, "an endpoint is listed, but no workload");
        return yaml::FailUnknown(uid, "workload", uid.text, uids);
      }
      if (endpoint.healthy || service.load_balancing.allow_unhealthy) {
        joined[found->second].push_back({{service.ns, service.hostname}, endpoint.ports});
      }
    }
  }
  for (auto& [workload, memberships] : joined) {
    memberships.insert(memberships.begin(), workload->services.begin(), workload->services.end());
    workload->services = std::move(memberships);
  }
  return {};
}

// Leaves out the top-level keys that are there only to hold anchors.
yaml::Node WithoutTemplates(const yaml::Node& root) {
  if (root.kind != yaml::Node::Kind::kMap) return root;
  yaml::Node rest = root;
  rest.children.clear();
  for (std::size_t i = 0; i + 1 < root.children.size(); i += 2) {
    const auto& [key, value] = std::tie(root.children[i], root.children[i + 1]);
    const bool section = SameWord(key->text, "workloads") || SameWord(key->text, "services") ||
                         SameWord(key->text, "policies");
    // A value that is itself an alias has the earlier line of its anchor.
    const bool anchors =
        (value->aliased && value->line >= key->line) || key->text.starts_with("x-");
    if (section || !anchors) {
      rest.children.insert(rest.children.end(), {key, value});
    }
  }
  return rest;
}

}  // namespace

Result<LocalConfig> ParseLocalConfig(std::string_view yaml, const LocalContext& context) {
  if (yaml.size() > kMaxLocalConfigBytes) {
    return Fail("the text is larger than {} MiB", kMaxLocalConfigBytes / kMiB);
  }
  const auto root = yaml::Parse(yaml);
  if (!root) return std::unexpected(root.error());
  LocalConfig config;
  std::vector<yaml::ServiceEntry> entries;
  Result<> decoded = yaml::DecodeFields(WithoutTemplates(**root), "top-level",
                                        {{"workloads", Section("workload", config.workloads)},
                                         {"services", Section("service", entries)},
                                         {"policies", Section("policy", config.policies)}});
  if (decoded) decoded = JoinListedEndpoints(entries, config.workloads);
  yaml::Review review(**root, context, config);
  if ((*root)->kind == yaml::Node::Kind::kNull)
    review.Warn(**root, "the text is empty; write `{}` for an empty mesh");
  if (decoded) decoded = ReviewWorkloads(review);
  if (decoded) decoded = ReviewPolicies(review);
  if (!decoded) return std::unexpected(decoded.error());
  for (yaml::ServiceEntry& entry : entries) config.services.push_back(std::move(entry.service));
  return config;
}

Result<LocalConfig> ReadLocalConfig(const std::string& path, const LocalContext& context) {
  const Result<std::string> text = ReadFile(path, kMaxLocalConfigBytes);
  if (!text) return std::unexpected(text.error());
  Result<LocalConfig> config = ParseLocalConfig(*text, context);
  if (!config) return FailWith(path, config.error());
  return config;
}

}  // namespace culvert::xds
