// Looks through decoded records for slips: what is well formed, but cannot be what was meant.
// One that would weaken protection is an error. Any other is a warning.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"
#include "xds/local/config.h"
#include "xds/local/fields.h"
#include "xds/local/yaml.h"

namespace culvert::xds::yaml {

class Review {
 public:
  // A generated file can repeat one slip thousands of times.
  static constexpr std::size_t kMaxWarnings = 20;

  // `config` was decoded from `root`.
  Review(const Node& root, const LocalContext& context, LocalConfig& config)
      : root_(&root),
        workloads_(FindField(root, "workloads")),
        policies_(FindField(root, "policies")),
        context_(&context),
        config_(&config) {}

  [[nodiscard]] const LocalContext& context() const { return *context_; }
  [[nodiscard]] const LocalConfig& config() const { return *config_; }
  [[nodiscard]] const Node& root() const { return *root_; }
  // These take a record of config(), and return where it is written.
  [[nodiscard]] const Node& NodeOf(const mesh::Workload& workload) const {
    return ItemAt(*workloads_, static_cast<std::size_t>(&workload - config_->workloads.data()));
  }
  [[nodiscard]] const Node& NodeOf(const mesh::Policy& policy) const {
    return ItemAt(*policies_, static_cast<std::size_t>(&policy - config_->policies.data()));
  }

  void Warn(const Node& node, std::string_view text) {
    if (config_->warnings.size() == kMaxWarnings) return;
    config_->warnings.push_back(FailAt(node, "{}", text).error().message);
  }
  [[nodiscard]] Result<> Report(const Node& node, bool weakens, std::string_view text) {
    if (weakens) return FailAt(node, "{}", text);
    Warn(node, text);
    return {};
  }

 private:
  const Node* root_;
  const Node* workloads_;
  const Node* policies_;
  const LocalContext* context_;
  LocalConfig* config_;
};

// These fill in the defaults, as the Store will.
[[nodiscard]] std::string_view AccountOf(const mesh::Workload& workload);
[[nodiscard]] std::string PrincipalOf(const mesh::Workload& workload);

[[nodiscard]] Result<> ReviewWorkloads(Review& review);
[[nodiscard]] Result<> ReviewPolicies(Review& review);

}  // namespace culvert::xds::yaml
