// The labels of the istio_tcp_* series.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "telemetry/traffic.h"

namespace culvert::telemetry {

// These are the labels' positions. `response_flags` has none, because each flag is a column.
namespace label {

// These positions are within the labels of one end of a connection.
inline constexpr std::size_t kNamespace = 3;
inline constexpr std::size_t kPrincipal = 4;
inline constexpr std::size_t kCluster = 7;
inline constexpr std::size_t kPerEnd = 8;

inline constexpr std::size_t kSource = 1;
inline constexpr std::size_t kService = kSource + kPerEnd;
inline constexpr std::size_t kDestination = kService + 3;
inline constexpr std::size_t kSecurityPolicy = kDestination + kPerEnd + 1;
inline constexpr std::size_t kCount = kSecurityPolicy + 5;

}  // namespace label

using EndLabels = std::array<std::string_view, label::kPerEnd>;
using TrafficLabels = std::array<std::string_view, label::kCount>;

[[nodiscard]] std::vector<std::string> EndLabelNames(std::string_view prefix);
[[nodiscard]] std::vector<std::string> TrafficLabelNames();

[[nodiscard]] std::string_view Reporter(Direction direction);
[[nodiscard]] EndLabels LabelsOf(const ConnectionEnd& end, const SpiffeId* principal);
[[nodiscard]] TrafficLabels LabelsOf(const ConnectionInfo& info);

}  // namespace culvert::telemetry
