// The nftables rules and routes that send a machine's traffic through a dedicated proxy.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/address.h"
#include "inpod/listeners.h"

namespace culvert::app {

struct Redirection {
  std::uint32_t proxy_mark = 0;
  inpod::ListenerOptions listeners;  // Traffic is redirected only to those that are set.
  std::vector<std::uint16_t> excluded_inbound_ports;
  std::vector<Cidr> excluded_destinations;
};

// A program to run, with its arguments.
struct RedirectionStep {
  std::vector<std::string> command;
  bool may_fail = false;  // It removes something that need not be there.
};

// Both can be repeated. The rules change in one transaction, so no connection slips between.
[[nodiscard]] std::vector<RedirectionStep> InstallationSteps(const Redirection& redirection);
[[nodiscard]] std::vector<RedirectionStep> RemovalSteps();

}  // namespace culvert::app
