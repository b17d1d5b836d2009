// The nftables rules that divert a machine's TCP to the proxy.
#pragma once

#include <cstddef>
#include <string>

#include "machine/plan.h"

namespace culvert::machine {

// Returns a script for nft that replaces our tables in one transaction. In a user namespace, where
// Linux forbids rules that rewrite a header, it has none of those.
[[nodiscard]] std::string Ruleset(const Plan& plan, bool in_user_namespace);
// Returns a script that deletes them, whether or not they are there.
[[nodiscard]] std::string RulesetRemoval();
// One rule has this comment, by which a reader knows that the tables are whole and are the plan's.
[[nodiscard]] std::string RulesetSeal(const Plan& plan, std::size_t rule_count);

}  // namespace culvert::machine
