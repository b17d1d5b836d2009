// Certificates from a SPIRE agent, which makes and renews them by itself.
//
// Only the roots of an identity's own trust domain are trusted. Peers are checked against one flat
// set of roots, so a federated domain's CA could otherwise vouch for identities of ours.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "control/channel.h"
#include "control/channel_options.h"
#include "control/scheduler.h"
#include "identity/source.h"
#include "tls/handshake/policy.h"

namespace culvert::identity {

// A new pod's entry takes some seconds to reach the agent. The wait is shorter than the manager's
// timeout, so that the failure can say what is missing.
inline constexpr Duration kSvidWait = std::chrono::seconds(8);

enum class SpireApi : std::uint8_t {
  kWorkload,   // The agent attests this process, and gives it its own identities.
  kDelegated,  // The agent trusts this process to ask on behalf of the node's pods.
};

[[nodiscard]] control::ChannelOptions SpireChannelOptions(std::string socket_path);

// `scheduler` and `channel` must outlive the source.
[[nodiscard]] std::unique_ptr<Source> MakeSpire(SpireApi api, control::Scheduler& scheduler,
                                                control::Channel& channel,
                                                const tls::Policy& policy, std::uint64_t seed);

}  // namespace culvert::identity
