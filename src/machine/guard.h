// The guard keeps a machine closed while its nftables rules are gone. It is a classic BPF program
// that tc runs on each interface's way out, where `nft flush ruleset` does not reach. Unlike a
// dead-end route, it changes nothing for the firewall, for source addresses or for rp_filter.
#pragma once

#include <linux/filter.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "base/error.h"
#include "machine/plan.h"

namespace culvert::machine {

using Program = std::vector<sock_filter>;

// The program drops TCP from `sources`, unless it is the proxy's, has an excluded port, or was let
// out by the rules. Other sources are those of guests that share an interface, or are only routed.
// With no `sources`, as at boot, it holds them all. It fails if tc could not load so long a
// program.
[[nodiscard]] Result<Program> GuardProgram(const Plan& plan, std::span<const Cidr> sources);

// A plan is stored as a program that never runs. So it lasts exactly as long as the guard and the
// network namespace, as a file would not, and a sandboxed proxy can change it.
[[nodiscard]] Program ProgramHolding(std::string_view text);
[[nodiscard]] std::string TextHeldBy(const Program& program);

// Returns the program in the form of tc's `bytecode` argument.
[[nodiscard]] std::string Bytecode(const Program& program);

}  // namespace culvert::machine
