// The labels of the istio_tcp_* series.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "telemetry/traffic.h"

namespace culvert::telemetry {

// Positions of labels. `response_flags` is not among them: each flag is a column instead.
namespace label {

// Within the labels of one party.
inline constexpr std::size_t kNamespace = 3;
inline constexpr std::size_t kPrincipal = 4;
inline constexpr std::size_t kCluster = 7;
inline constexpr std::size_t kPartyCount = 8;

inline constexpr std::size_t kSource = 1;
inline constexpr std::size_t kService = kSource + kPartyCount;
inline constexpr std::size_t kDestination = kService + 3;
inline constexpr std::size_t kSecurityPolicy = kDestination + kPartyCount + 1;
inline constexpr std::size_t kCount = kSecurityPolicy + 5;

}  // namespace label

using PartyLabels = std::array<std::string_view, label::kPartyCount>;
using TrafficLabels = std::array<std::string_view, label::kCount>;

[[nodiscard]] std::vector<std::string> PartyLabelNames(std::string_view prefix);
[[nodiscard]] std::vector<std::string> TrafficLabelNames();

[[nodiscard]] std::string_view Reporter(Direction direction);
[[nodiscard]] PartyLabels LabelsOf(const Party& party, const SpiffeId* principal);
[[nodiscard]] TrafficLabels LabelsOf(const ConnectionInfo& info);

}  // namespace culvert::telemetry
