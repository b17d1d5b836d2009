// Which events are logged, in the syntax of RUST_LOG.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/log.h"

namespace culvert::log {

[[nodiscard]] std::string_view LevelName(Level level);
// The level that a clause of `filter` comes within a slip of, though it would parse as a target.
[[nodiscard]] std::optional<std::string_view> MisspeltLevel(std::string_view filter);

class Filter {
 public:
  // What a clause that is neither a level nor has one means.
  enum class BareWord : char { kTargetAtTrace, kMistake };

  Filter() = default;  // Has no clause, so it logs nothing.
  explicit Filter(Level level) : levels_{{"", level}} {}

  // A comma list of `level`, `target=level` or `target:level`, in any case and spacing.
  [[nodiscard]] static Result<Filter> Parse(std::string_view text, BareWord bare_word);

  // Clauses of `other` replace those for the same target.
  void Merge(const Filter& other);

  [[nodiscard]] bool empty() const { return levels_.empty(); }
  // The longest clause that is a prefix of `target` decides.
  [[nodiscard]] Level LevelFor(std::string_view target) const;
  // The range of LevelFor() over all targets.
  [[nodiscard]] Level Quietest() const;
  [[nodiscard]] Level Loudest() const;
  // Longest target first, the bare level last.
  [[nodiscard]] std::string ToString() const;

 private:
  struct LongestFirst {
    bool operator()(const std::string& a, const std::string& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };

  std::map<std::string, Level, LongestFirst> levels_;  // The bare level has the empty target.
};

// The process's filter, which starts as "info". Safe from any thread.
void SetFilter(Filter filter);
[[nodiscard]] Filter CurrentFilter();

}  // namespace culvert::log
