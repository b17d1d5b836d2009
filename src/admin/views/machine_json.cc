#include "admin/views/machine_json.h"

#include "base/time_text.h"

namespace culvert::admin {
namespace {

template <typename T>
Json Texts(const std::vector<T>& items) {
  Json texts = Json::array();
  for (const T& item : items) texts.push_back(item.ToString());
  return texts;
}

const char* RulesText(const machine::Report& report) {
  if (!report.installed) return "not installed";
  return report.faults.empty() ? "in place" : "damaged";
}

}  // namespace

Json LocalConfigJson(const std::optional<LocalConfigState>& state) {
  if (!state) return {};
  return {{"file", state->file},
          {"state", state->error.empty() ? "valid" : "rejected"},
          {"error", state->error},
          {"warnings", state->warnings}};
}

Json MachineJson(const std::optional<MachineState>& state) {
  if (!state) return {};
  const machine::Report& report = state->report;
  Json json = {{"rules", RulesText(report)},
               {"faults", report.faults},
               {"rulesGoneSince", report.gone_since ? TimeText(*report.gone_since) : ""},
               {"rulesLastRestored", report.last_restored ? TimeText(*report.last_restored) : ""},
               {"restorations", report.restorations},
               {"excludedInboundPorts", report.exclusions.inbound_ports},
               {"excludedOutboundPorts", report.exclusions.outbound_ports},
               {"excludedDestinations", Texts(report.exclusions.destinations)},
               {"addresses", Texts(report.addresses)},
               {"unlistedAddresses", Texts(UnlistedAddresses(*state))}};
  if (const mesh::Workload* workload = state->workload) {
    const std::vector<std::string> policies = EnforcedPolicies(*state->mesh, *workload);
    json["workload"] = fmt::format("{}/{}", workload->ns, workload->name);
    json["policies"] = policies;
    json["hasPolicy"] = !policies.empty();
  }
  return json;
}

}  // namespace culvert::admin
