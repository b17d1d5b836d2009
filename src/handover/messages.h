// The messages of proto/handover.proto, which explains them, as plain values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/time.h"
#include "base/unique_fd.h"
#include "inpod/listeners.h"
#include "inpod/pod.h"
#include "proxy/shared/connection_group.h"

namespace culvert::handover {

inline constexpr std::uint32_t kFormatVersion = 1;

enum class Purpose : std::uint8_t { kUnknown, kAskOwnListeners, kAskPods, kHandOver };

struct Hello {
  std::vector<std::uint32_t> versions = {kFormatVersion};
  Purpose purpose = Purpose::kUnknown;
  std::uint64_t namespace_id = 0;
  std::string dedicated_workload;
  std::string release;
};

struct Refusal {
  std::string reason;
};

struct Pod {
  inpod::PodInfo info;
  UniqueFd netns;
  inpod::Inherited listeners;
};

struct Pods {
  std::vector<Pod> pods;
  inpod::Inherited own_listeners;
  std::size_t connections = 0;
};

struct PodsTaken {
  std::vector<std::string> shared_uids;
  bool own_listeners_shared = false;
};

struct Offer {
  std::vector<proxy::ConnectionGroup> groups;
};

struct Verdict {
  std::vector<std::string> objections;
};

struct Release {
  std::vector<bool> released;
  Duration paused{};
  std::size_t connections = 0;
};

struct Adopted {};

struct Done {
  std::size_t declined = 0;
};

using Message =
    std::variant<Hello, Refusal, Pods, PodsTaken, Offer, Verdict, Release, Adopted, Done>;

}  // namespace culvert::handover
